"""Who may read what we write. Some file systems have no permissions, which is not an error."""

import contextlib
import os
import pathlib
import shutil
import stat


def private_folder(path: pathlib.Path) -> None:
    """Makes a folder if need be, and closes it to all but its owner."""
    path.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    close(path)


def close(path: pathlib.Path) -> None:
    """Takes away the group's and others' access, except to a public folder such as /tmp."""
    mode = path.stat().st_mode
    if mode & (shared := stat.S_IRWXG | stat.S_IRWXO) and not mode & stat.S_ISVTX:
        with contextlib.suppress(OSError):
            path.chmod(mode & ~shared)


def inherit(old: pathlib.Path, new: pathlib.Path) -> None:
    """Gives `new` the mode, access list and owners of the file that it replaces, if any."""
    with contextlib.suppress(OSError):
        before, now = old.stat(), new.stat()
        shutil.copystat(old, new)
        os.utime(new)
        if before.st_gid != now.st_gid:
            try:
                os.chown(new, -1, before.st_gid)
            except OSError:  # The old group's access must not pass to another.
                new.chmod(before.st_mode & ~stat.S_IRWXG)
        if before.st_uid != now.st_uid:
            os.chown(new, before.st_uid, -1)  # Only root may.

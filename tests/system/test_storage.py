import concurrent.futures
import errno
import os
import pathlib
import stat

import pytest

from red_jax import errors
from red_jax.system import storage


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.write_text(tmp_path / "a.txt", "old")
    with pytest.raises(OSError), storage.atomic_replace(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        raise OSError
    assert names(tmp_path) == ["a.txt"] and (tmp_path / "a.txt").read_text() == "old"


def test_a_folder_is_replaced_whole_and_a_killed_writers_leftovers_go(tmp_path):
    for name in ("m[1]/old", ".m[1].0000abcd.partial/half", ".other.0000abcd.partial"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with storage.atomic_replace(tmp_path / "m[1]") as partial:
        storage.write_text(partial / "new", "")
        assert (tmp_path / "m[1]" / "old").exists()
    assert names(tmp_path) == [".other.0000abcd.partial", "m[1]", "m[1]/new"]


def test_of_two_writers_the_last_to_finish_wins(tmp_path):
    with storage.atomic_replace(tmp_path / "a") as slow:
        slow.write_text("slow")
        storage.write_text(tmp_path / "a", "quick")
        assert (tmp_path / "a").read_text() == "quick"
    assert names(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "slow"


def test_many_writers_all_succeed_and_the_file_is_always_whole(tmp_path):
    def write(number):
        storage.write_text(tmp_path / "a", str(number % 10) * 1000)
        return (tmp_path / "a").read_text()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write, range(200))) <= {str(digit) * 1000 for digit in range(10)}


def test_a_writer_that_wrote_nothing_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(FileNotFoundError), storage.atomic_replace(tmp_path / "a"):
        pass
    assert (tmp_path / "a").read_text() == "old"


@pytest.mark.parametrize("exists", [False, True])
def test_a_file_that_changed_since_it_was_read_is_kept(tmp_path, exists):
    path = tmp_path / "a"
    if exists:
        path.touch()
    with (
        pytest.raises(errors.UserError, match="Another program has written"),
        storage.atomic_replace(path, storage.unchanged(path)) as new,
    ):
        new.write_text("ours")
        path.write_text("theirs")
    assert names(tmp_path) == ["a"] and path.read_text() == "theirs"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_rewritten_file_keeps_its_permissions_and_is_private_meanwhile(tmp_path, mode):
    (path := tmp_path / "a").touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    with storage.atomic_replace(path) as new:
        new.write_text("new")
        assert [stat.S_IMODE(one.stat().st_mode) for one in tmp_path.glob(".*")] == [0o700]
    with storage.replace_files(tmp_path, ["a"], lambda: None) as new:
        (new / "a").write_text("newer")
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.stat().st_mtime > 0


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
def test_a_rewritten_file_keeps_its_owner_and_group(tmp_path):
    (path := tmp_path / "a").touch()
    os.chown(path, 1234, 5678)
    storage.write_text(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def report(tmp_path):
    for name in ("first", "second", "stale", "mine"):
        storage.write_text(tmp_path / "report" / name, "old")
    return tmp_path / "report"


def rewrite(report):
    with storage.replace_files(report, ["first", "second", "stale"], lambda: None) as new:
        (new / "first").write_text("new")
        (new / "second").write_text("new")


def test_a_set_of_files_is_never_part_old_and_part_new(report, monkeypatch):
    seen, rename = [], pathlib.Path.rename

    def watched(source, target):
        moved = rename(source, target)
        seen.append(contents(report))
        return moved

    monkeypatch.setattr(pathlib.Path, "rename", watched)
    rewrite(report)
    assert seen[-1] == {"first": "new", "second": "new", "mine": "old"}
    for state in seen:
        assert state.pop("mine") == "old"
        assert not state or set(state.values()) == {state["first"]}


@pytest.mark.parametrize("moves", range(5))
def test_an_interruption_among_the_renames_puts_the_old_files_back(report, monkeypatch, moves):
    before, rename, calls = contents(report), pathlib.Path.rename, iter(range(-1, 99))

    def interrupted(source, target):
        moved = rename(source, target)
        if next(calls) == moves:
            raise KeyboardInterrupt
        return moved

    monkeypatch.setattr(pathlib.Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rewrite(report)
    assert contents(report) == before


def test_a_mount_point_is_filled_from_within(report, monkeypatch):
    rename = pathlib.Path.rename

    def within_mount(source, target):
        if source.is_relative_to(report) != target.is_relative_to(report):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(source, target)

    monkeypatch.setattr(pathlib.Path, "rename", within_mount)
    rewrite(report)
    assert contents(report) == {"first": "new", "second": "new", "mine": "old"}

"""Downloads a data set of the Hugging Face hub, named as `hf://datasets/OWNER/NAME`."""

import contextlib
import glob
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

from red_jax import errors
from red_jax.corpora import splits
from red_jax.system import hub_files, paths, storage, text_files

_Download = Callable[[Sequence[str]], pathlib.Path]
_Patterns = list[tuple[str, str]]  # A split's name, if the card gives one, and a glob of its files.


def fetch(address: str, suffixes: Sequence[str], *, all_configs: bool = False) -> pathlib.Path:
    """Returns the file or folder that the address names, or a folder with one config's files."""
    parts = hub_files.parse(address)
    if not parts or "/" not in parts.name or (parts.config and parts.path):
        raise errors.UserError(
            f"{address} does not name a data set. Write hf://datasets/OWNER/NAME, and then any of "
            ":CONFIG, @REVISION and /PATH, but not both a config and a path."
        )

    def download(patterns: Sequence[str]) -> pathlib.Path:
        hint = "A private or gated data set needs HF_TOKEN."
        return hub_files.download(parts.name, patterns, hint, parts.revision, "dataset")

    path = (parts.path or "").strip("/")
    if parts.config or not (path or all_configs):
        card = download(["README.md"]) / "README.md"
        with errors.located(address):
            if patterns := _config(card, parts.config):
                return _gather(patterns, download, tuple(suffixes))
    within = f"{glob.escape(path)}/" if path else ""
    wanted = [glob.escape(path)] * bool(path) + [f"{within}*{suffix}" for suffix in suffixes]
    if not (found := download(wanted) / path).exists():
        raise errors.UserError(f"{address} has no data files. Check the path on the hub.")
    return found


def _config(card: pathlib.Path, name: str | None) -> _Patterns:
    """Chooses among the card's `configs` as `datasets` does. Without any, all files are one."""
    import huggingface_hub

    try:
        listed = (card.exists() and huggingface_hub.metadata_load(card)) or {}
        configs = {str(one.get("config_name", "default")): one for one in listed.get("configs", ())}
        patterns = {key: _patterns(config) for key, config in configs.items()} or {"default": []}
    except Exception:  # YAML's own errors, or those of a value of another type.
        raise errors.UserError(
            "The `configs` in its README.md cannot be read. Name a folder or a file with /PATH."
        ) from None
    marked = [key for key, config in configs.items() if config.get("default") is True]
    chosen = name or next(iter(marked or (patterns if len(patterns) == 1 else ["default"])))
    if chosen not in patterns:
        problem = f"There is no config {name!r}" if name else "No config is the default"
        raise errors.UserError(
            f"{problem}. Write OWNER/NAME:CONFIG. {errors.suggest(name or '', patterns)}"
        )
    return patterns[chosen]


def _patterns(config: dict[str, Any]) -> _Patterns:
    def as_list(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    found = []
    for entry in as_list(config.get("data_files") or "**"):
        split, globs = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("", entry)
        folder = pathlib.PurePosixPath(config.get("data_dir") or "")
        found += [(str(split), str(folder / pattern)) for pattern in as_list(globs)]
    return found


def _gather(patterns: _Patterns, download: _Download, suffixes: tuple[str, ...]) -> pathlib.Path:
    """Links to a config's files, since the hub's cache may hold those of other configs too."""
    if any(pattern.startswith("/") or ".." in pattern.split("/") for _, pattern in patterns):
        raise errors.UserError("Its README.md names files outside the data set.")
    # The hub's client has no `**`, and its `*` also matches slashes.
    wanted = [pattern.replace("**/", "*") for _, pattern in patterns]
    endings = {one: [""] if one.endswith(suffixes) else suffixes for one in wanted}
    root = download([f"{one}*{end}" if end else one for one in wanted for end in endings[one]])
    files: dict[str, str] = {}
    for split, pattern in patterns:
        # `Path.glob` matches no file with a closing `**`.
        for name in sorted(glob.glob(pattern, root_dir=root, recursive=True)):  # noqa: PTH207
            if name.endswith(suffixes):
                files[_link_name(name, split, len(files))] = name
    if not files:
        raise errors.UserError("The config has no data files. Check its README.md on the hub.")
    folder = paths.cache() / "hub" / storage.fingerprint([str(root), files])
    for link, name in files.items():
        (folder / link).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (folder / link).symlink_to((root / name).absolute())
    return folder


def _link_name(name: str, split: str, number: int) -> str:
    """A file's name gives its split, so one that would give another than the card's is changed."""
    own = splits.within(split)
    if own is None or own == splits.within(name):
        return name
    # Its content shows whether it is compressed.
    return f"{own}-{number:05}{text_files.suffix(pathlib.Path(name))}"

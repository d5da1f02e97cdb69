"""A run's figures, in metrics.jsonl and as TensorBoard events."""

import json
import pathlib

import tensorboardX

from red_jax import storage


class Journal:
    """Starts by forgetting the steps after `step`, since a resumed run takes them again."""

    def __init__(self, folder: pathlib.Path, step: int) -> None:
        path = folder / "metrics.jsonl"
        lines = path.read_text("utf-8").splitlines(keepends=True) if path.exists() else []
        kept = (line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step)
        storage.write_text(path, "".join(kept))
        self._lines = path.open("a", encoding="utf-8", buffering=1)
        self._events = tensorboardX.SummaryWriter(
            str(folder / "tensorboard"), purge_step=step + 1 if step else None, flush_secs=10
        )

    def write(self, step: int, figures: dict[str, float]) -> None:
        self._lines.write(json.dumps({"step": step} | figures) + "\n")
        for name, value in figures.items():
            self._events.add_scalar(name, value, step)

    def close(self) -> None:
        self._lines.close()
        self._events.close()

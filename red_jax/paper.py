"""Trains the paper's four generators on a corpus, and writes its tables, figures and study.

python -m red_jax.paper --source=SOURCE [--size=small] [--seeds=0,1,2] [--config.KEY=VALUE ...]

The same command resumes it.
"""

import logging
import pathlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from red_jax import cli, errors
from red_jax.checkpoints import saved_model
from red_jax.cli import host_flags
from red_jax.config import settings
from red_jax.evaluation.analysis import statistics
from red_jax.evaluation.paper import figures, results
from red_jax.evaluation.reports import replies, tables
from red_jax.sweeps import grid, runner
from red_jax.system import folders, storage

_SOURCE = flags.DEFINE_string("source", None, "A corpus's name, a file or a folder.")
_WORKDIR = flags.DEFINE_string("workdir", "runs/paper", "A folder or a gs:// path.")
_SIZE = flags.DEFINE_enum("size", "paper", ["paper", "cpu", "small", "tiny"], "The models' size.")
_SEEDS = flags.DEFINE_list("seeds", ["0"], "Each generator is trained once for each seed.")
_PROMPTS = flags.DEFINE_integer("prompts", 2000, "The test prompts to answer, or 0 for all.", 0)
flags.adopt_module_key_flags(host_flags)

_LOG = logging.getLogger("red_jax")


def main(words: Sequence[str]) -> None:
    if not _SOURCE.value:
        raise errors.UserError("Name a corpus, as in --source=empathetic_dialogues.")
    figures.library()
    root = folders.any_path(_WORKDIR.value).expanduser()
    configs = [f"configs/{name}.py:{_SIZE.value}" for name in results.GENERATORS.values()]
    vary = f"train.seed={','.join(_SEEDS.value)}"
    fixed = [f"--config.data.source={_SOURCE.value}", *words]
    trials = grid.trials(configs, [vary], fixed, root / "generators")
    trainer = runner.Trainer(host_flags.forwarded(), host_flags.COORDINATOR.value)
    if not all(result.finished for result in runner.run(trials, trainer)):
        raise errors.UserError("A generator failed, as shown above. The same command resumes.")

    folder, waited = folders.at(root / "results"), []
    with folder.hold(lambda: waited.append(True)):
        if waited:  # Of several hosts, the first to get here writes the results.
            return
        folder.pull()
        try:
            _write_results(trials, folder.path)
        finally:
            folder.push()
    _LOG.info("Wrote the tables, the figures and the study to %s.", folder)


def _write_results(trials: Sequence[grid.Trial], folder: pathlib.Path) -> None:
    systems = {
        title: [trial.folder.name for trial in trials if trial.values["config"] == name]
        for title, name in results.GENERATORS.items()
    }
    report, models = folder / "evaluation", [f"--model={trial.folder}" for trial in trials]
    _command("evaluate", *models, f"--size={_PROMPTS.value}", "--exact=0", f"--output={report}")

    written = replies.read(report / "replies.jsonl")
    first = {title: written.systems[names[0]] for title, names in systems.items()}
    replies.write(file := folder / "replies.jsonl", replies.Replies(written.prompts, first))
    if not (folder / "study").exists():  # It may have ratings by now.
        _command("rate", "create", f"--replies={file}", f"--study={folder / 'study'}")

    model = saved_model.find(str(trials[0].folder))
    corpus = _corpus_statistics(model)
    storage.write_json(folder / "corpus.json", corpus)
    figures.write(corpus, folder)
    found = results.tables(corpus, storage.read_json(report / "metrics.json"), systems)
    if notice := model.labeller_notice():
        found = [table._replace(caption=f"{table.caption} {notice}") for table in found]
    storage.write_text(folder / "tables.tex", "\n".join(map(tables.to_latex, found)))
    storage.write_text(folder / "tables.md", markdown := "\n".join(map(tables.to_markdown, found)))
    with cli.output(None) as output:
        output.write(markdown)


def _command(name: str, *words: str) -> None:
    if runner.run_process([sys.executable, "-m", f"red_jax.{name}", *words]):
        raise errors.UserError(f"red_jax.{name} failed, as shown above. The same command resumes.")


def _corpus_statistics(model: saved_model.SavedModel) -> Mapping[str, Any]:
    """Takes the labels that training cached. It starts JAX, so no command may come after it."""
    from red_jax.pipeline import corpus, labelling
    from red_jax.runtime import hardware

    hardware.prepare_process()
    data = settings.from_config(model.config).data
    assert isinstance(data, settings.Data)
    stored = corpus.prepare(settings.Source(**data.reading()))
    labellers = labelling.Labellers(model.folder, hardware.detect())
    labelled = labelling.label(stored, labellers, again=data.relabel)
    return statistics.gather(labelled.read(), errors.Missing("`analyze` finds them."))


if __name__ == "__main__":
    cli.run(main, takes_other_flags=True)

"""Runs the paper's human evaluation on the replies that `evaluate` wrote, in three steps.

python -m red_jax.rate create --study=runs/study --replies=runs/evaluation/replies.jsonl
python -m red_jax.rate serve --study=runs/study --port=8001
python -m red_jax.rate report --study=runs/study
"""

import logging
import pathlib
from collections.abc import Sequence

from absl import flags

from red_jax import cli, errors
from red_jax.apps.rating import design, payments, report, results, store
from red_jax.cli import safety_flags
from red_jax.config import settings
from red_jax.evaluation import rubric
from red_jax.evaluation.reports import folder as report_folder
from red_jax.evaluation.reports import replies, tables
from red_jax.safety import helplines
from red_jax.system import extras, overwrites, text_files

_STUDY = flags.DEFINE_string("study", None, "The study's folder.")
_REPLIES = flags.DEFINE_multi_string("replies", [], "create: A replies file. Repeat it for more.")
_CONSENT = flags.DEFINE_string("consent", None, "create: A text file of your own consent terms.")
_RUBRIC = flags.DEFINE_string("rubric", None, "create: A TOML file of your own questions.")
_DESIGN, _RATES = (
    [
        flags.DEFINE_string(name, str(field.default), f"{step}: {field.description}")
        for name, field in kind.model_fields.items()
        if name != _RUBRIC.name
    ]
    for step, kind in (("create", design.Design), ("report", payments.Rates))
)
_HOST = flags.DEFINE_string("host", "127.0.0.1", "serve: The address to listen on.")
_PORT = flags.DEFINE_integer("port", 8001, "serve: The port. 0 takes a free one.", 0, 65535)
flags.adopt_module_key_flags(safety_flags)

_LOG = logging.getLogger("red_jax")


def create(folder: pathlib.Path) -> None:
    if not _REPLIES.value:
        raise errors.UserError("Give --replies, such as the replies.jsonl that `evaluate` wrote.")
    chosen = settings.parse(design.Design, {flag.name: flag.value for flag in _DESIGN}, "--")
    if _RUBRIC.value:
        if chosen.ask == "grade":
            raise errors.UserError("--rubric needs --ask=rubric or --ask=choice.")
        chosen = chosen.replace(rubric=rubric.read(pathlib.Path(_RUBRIC.value).expanduser()))
    terms = pathlib.Path(_CONSENT.value).expanduser() if _CONSENT.value else store.CONSENT
    with text_files.open_text(terms) as file:
        if not (consent := file.read().strip()):
            raise errors.UserError(f"{terms} is empty. Write the terms that raters agree to.")
    overwrites.refuse([folder / name for name in report.FILES], [*_REPLIES.value, terms], "--study")
    report_folder.check_owner(folder, report.FILES, results.FORMAT)
    written = replies.read(*_REPLIES.value)
    batches = design.batches(written, chosen)
    store.create(folder, chosen, batches, consent)
    _LOG.info(
        f"Made {folder}. Systems: {len(written.systems)}; dialogues: {sum(map(len, batches))}; "
        f"batches: {len(batches)}; raters for each: {chosen.raters}; "
        f"places to fill: {len(batches) * chosen.raters}."
    )
    if chosen.completion_code and min(chosen.max_batches, len(batches)) > 1:
        _LOG.warning(
            "A rater may do several batches, but Prolific pays one reward for each submission. "
            "Create it with --max_batches=1, or pay for the others with `report --batch_pay`."
        )


def serve(folder: pathlib.Path) -> None:
    for library in ("fastapi", "uvicorn"):
        extras.require(library, "rate")
    from red_jax.apps.rating import app, assignments
    from red_jax.apps.web import server

    service = assignments.AssignmentService(store.Study(folder))
    help = helplines.load(safety_flags.COUNTRY.value, safety_flags.HELPLINES.value)
    server.run(app.create(service, help), server.bind(_HOST.value, _PORT.value))


def write_report(folder: pathlib.Path) -> None:
    rates = settings.parse(payments.Rates, {flag.name: flag.value for flag in _RATES}, "--")
    summary = report.write(store.Study(folder), rates)
    with cli.output(None) as output:
        print(report.headline(summary), end="\n\n", file=output)
        print(tables.to_markdown(report.table(summary)), end="", file=output)
    for note in summary["payment_notes"]:
        _LOG.info(note)
    _LOG.info(f"Wrote {folder / 'report.html'} and the files beside it.")


def main(words: Sequence[str]) -> None:
    steps = {"create": create, "serve": serve, "report": write_report}
    step = words[0] if words else ""
    if step not in steps:
        raise errors.UserError(f"Name the step. {errors.suggest(step, steps)}")
    cli.refuse_words(words[1:])
    if not _STUDY.value:
        raise errors.UserError("Give --study, the study's folder.")
    given = [flag.name for flag in (_REPLIES, _CONSENT, _RUBRIC, *_DESIGN) if flag.present]
    if given and step != "create":
        raise errors.UserError(f"--{given[0]} belongs to `create`: a study keeps its design.")
    given = [flag.name for flag in _RATES if flag.present]
    if given and step != "report":
        raise errors.UserError(f"--{given[0]} belongs to `report`, which writes the bonuses.")
    steps[step](pathlib.Path(_STUDY.value).expanduser())


if __name__ == "__main__":
    cli.run(main)

"""Scores saved models, endpoints and any system's replies on the same prompts, and writes a report.

python -m red_jax.evaluate --model=runs/meed --model=runs/epimeed_plus --output=reports/both
"""

import logging
import pathlib
from collections.abc import Sequence

from absl import flags

from red_jax import cli, defaults, errors, records
from red_jax.cli import input_source, safety_flags
from red_jax.corpora import headings
from red_jax.evaluation.metrics import judge, report, results, word_vectors
from red_jax.evaluation.metrics import plan as plan_lib
from red_jax.evaluation.reports import folder, page, replies

_MODELS = flags.DEFINE_multi_string(
    "model", [], "A saved model, a run or a sweep, or an untuned chat model. Repeatable."
)
_REPLIES = flags.DEFINE_multi_string("replies", [], "A file of any system's replies. Repeatable.")
_ENDPOINTS = flags.DEFINE_multi_string(
    "endpoint", [], "A TOML file that names an OpenAI-compatible API and its model. Repeatable."
)
_OUTPUT = flags.DEFINE_string("output", None, "The folder for the report.")
_PROMPTS = flags.DEFINE_string(
    "prompts", None, "Only write the sample's prompts, as JSON lines, .csv, .xlsx or .parquet."
)
_SOURCE = flags.DEFINE_string("source", None, "The test data. Default: the training source.")
_COLUMNS = flags.DEFINE_list(
    "columns", [], f"{input_source.COLUMNS_HELP} For --replies, reference=Gold,reply=Output."
)
_SPLIT = flags.DEFINE_enum("split", "test", [*records.SPLITS, "all"], "The split to test on.")
_SIZE = flags.DEFINE_integer(
    "size", None, "The sample's size, or 0 for all. By default 2,000, or all of --replies.", 0
)
_EXACT = flags.DEFINE_integer("exact", 200, "References for the exact perplexity, or 0.", 0)
_GENERATE = flags.DEFINE_bool(
    "generate", True, "Whether the models reply. Perplexity and the classifiers need no replies."
)
_BEAM_SIZE = flags.DEFINE_integer("beam_size", None, "Default: each model's beam size.", 1, 1024)
_JUDGES = flags.DEFINE_multi_string(
    "judge",
    [],
    "An endpoint's TOML file, to score by a rubric. Or a model whose labellers replace the "
    "included ones, or empty for none. Repeat it to give both.",
)
_RATINGS = flags.DEFINE_multi_string(
    "ratings", [], "A study, or a table of people's ratings, to check the metrics by. Repeatable."
)
_ENCODER = flags.DEFINE_string(
    "encoder", None, "A sentence encoder's hub name or folder; empty for none. By default, MiniLM."
)
_WORD_VECTORS = flags.DEFINE_string("word_vectors", None, "A GloVe or word2vec file.")
_TOKENIZER = flags.DEFINE_string(
    "tokenizer", "words", "For BLEU, ROUGE-L and distinct-n: words, esconv, or a tokenizer's name."
)
flags.declare_key_flag(safety_flags.LEARNED_SCREEN)
flags.declare_key_flag(safety_flags.SYSTEM_PROMPT)

_LOG = logging.getLogger("red_jax")


def main(words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if _PROMPTS.value:
        _write_prompts(pathlib.Path(_PROMPTS.value).expanduser())
        return
    if not (any(f.value for f in (_MODELS, _REPLIES, _ENDPOINTS, _RATINGS)) and _OUTPUT.value):
        raise errors.UserError(
            "Give --output, and at least one --model, --endpoint, --replies or --ratings."
        )
    files = [name for name in _JUDGES.value if name.lower().endswith(".toml")]
    labellers = [name for name in _JUDGES.value if name not in files]
    if len(files) > 1 or len(labellers) > 1:
        raise errors.UserError("--judge takes at most one TOML file and one model.")
    page.plotly()
    named = (
        *_REPLIES.value,
        *_ENDPOINTS.value,
        *_RATINGS.value,
        *files,
        _SOURCE.value,
        _WORD_VECTORS.value,
    )
    inputs = list(filter(None, named))
    cli.check_output(None, inputs)
    output = folder.check_output(_OUTPUT.value, report.FILES, results.FORMAT, inputs)
    vectors = pathlib.Path(_WORD_VECTORS.value).expanduser() if _WORD_VECTORS.value else None
    if vectors:
        word_vectors.check(vectors)
    rubric_judge = judge.read(pathlib.Path(files[0]).expanduser()) if files else None
    plan = _plan()
    if safety_flags.SYSTEM_PROMPT.value is not None and not plan.untuned:
        raise errors.UserError("--system_prompt needs an untuned chat model as a --model.")
    on_own_source = plan.models and (plan.source or not plan.files) and not _SOURCE.value
    if on_own_source and _SPLIT.value in ("train", "all"):
        _LOG.warning("--split=%s scores the models on their own training data.", _SPLIT.value)

    # JAX takes seconds to import, so the flags are checked first.
    from red_jax.evaluation.metrics import evaluation
    from red_jax.runtime import hardware

    hardware.prepare_process()
    decoding = {"beam_size": _BEAM_SIZE.value} if _BEAM_SIZE.value else {}
    options = evaluation.Options(
        _EXACT.value,
        decoding,
        _ENCODER.value,
        next(iter(labellers), None),
        vectors,
        _GENERATE.value,
        _TOKENIZER.value,
        safety_flags.LEARNED_SCREEN.value,
        rubric_judge,
        _RATINGS.value,
        safety_flags.SYSTEM_PROMPT.value,
    )
    found = evaluation.run(plan, options)
    report.write(found, output)
    with cli.output(None) as stream:
        print(report.summary(found), file=stream)
    _LOG.info("Wrote %s, and the files beside it.", output / "report.html")


def _plan() -> plan_lib.Plan:
    named = input_source.parse_columns(_COLUMNS.value)
    keys = replies.FIELDS if _REPLIES.value else ()
    of_files = {key: named.pop(key) for key in keys if key in named}
    if named and not _SOURCE.value:
        key = next(iter(named))
        if keys:
            raise errors.UserError(f"--replies has no field {key!r}. {errors.suggest(key, keys)}")
        raise errors.UserError("--columns names the headings of --source or --replies. Give one.")
    columns = headings.chosen(named)
    source = defaults.source(_SOURCE.value, **columns) if _SOURCE.value else None
    return plan_lib.make(
        _MODELS.value, _REPLIES.value, source, _SPLIT.value, _SIZE.value, _ENDPOINTS.value, of_files
    )


def _write_prompts(path: pathlib.Path) -> None:
    if _REPLIES.value or _ENDPOINTS.value or _OUTPUT.value:
        raise errors.UserError(
            "--prompts only writes prompts. Leave out --replies, --endpoint and --output."
        )
    if path.exists():  # It may hold the replies by now.
        raise errors.UserError(f"{path} exists. Name a new file for --prompts.")
    if not (prompts := _plan().outside.prompts):
        raise errors.UserError("--prompts needs --source, or a --model that answers prompts.")
    replies.write(path, replies.Replies(prompts, {}))
    _LOG.info("Wrote %s prompts to %s. Add a `reply` to each.", f"{len(prompts):,}", path)


if __name__ == "__main__":
    cli.run(main)

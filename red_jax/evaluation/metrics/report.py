"""An evaluation's files: JSON, tables in three forms, the replies, and one page."""

import itertools
import pathlib
from collections.abc import Iterator, Sequence

from red_jax.evaluation.metrics import bootstrap, catalogue, result_tables
from red_jax.evaluation.metrics.bootstrap import Estimate
from red_jax.evaluation.metrics.results import FORMAT, Results
from red_jax.evaluation.prompts import Prompt
from red_jax.evaluation.reports import charts, page, replies, tables
from red_jax.evaluation.reports import folder as report_folder
from red_jax.evaluation.reports.tables import Table
from red_jax.system import storage

_REPLIES = ("replies.jsonl", "replies.csv")
FILES = (
    "details.json", "metrics.json", "metrics.csv", "tables.md", "tables.tex", "report.html",
    *_REPLIES,
)  # fmt: skip
_INTERVALS = (
    f"Parentheses hold {bootstrap.CONFIDENCE:.0%} intervals from {bootstrap.RESAMPLES:,} bootstrap "
    "resamples of whole dialogues. They show sampling error, not variance between seeds."
)
_SHOWN, _FOLDED = 30, 2000  # Prompts on the page.


def write(results: Results, folder: pathlib.Path) -> None:
    """Writes `FILES`, without the replies files if there are none."""
    with report_folder.replace(folder, FILES, FORMAT) as new:
        _write_files(results, new)


def _write_files(results: Results, folder: pathlib.Path) -> None:
    storage.write_json(folder / "details.json", results.details_json())
    storage.write_json(folder / "metrics.json", results.metrics_json())
    if results.replies.systems:
        for name in _REPLIES:
            replies.write(folder / name, results.replies)
    storage.write_text(folder / "metrics.csv", tables.to_csv(result_tables.long_form(results)))
    figures = _scores(results)
    figures += [
        table for one in results.groups for table in result_tables.differences(results, one)
    ]
    latex = map(tables.to_latex, [*figures, *result_tables.missing(results)])
    storage.write_text(folder / "tables.tex", "\n".join(latex))
    markdown = _markdown(results, [*figures, *result_tables.methods(results)])
    storage.write_text(folder / "tables.md", markdown)
    storage.write_text(folder / "report.html", _page(results))


def summary(results: Results) -> str:
    """Returns the tables of scores, and what is missing, in Markdown."""
    return _markdown(results, _scores(results))


def _scores(results: Results) -> list[Table]:
    each = [table for group in results.groups for table in result_tables.scores(results, group)]
    first = *result_tables.headline(results), *result_tables.pooled(results)
    return [*first, *each, *result_tables.agreement(results)]


def _markdown(results: Results, shown: Sequence[Table]) -> str:
    opening = [f"{tables.escape_markdown(sentence)}\n" for sentence in _about_sample(results)]
    return "\n".join(
        [*opening, *map(tables.to_markdown, [*shown, *result_tables.missing(results)])]
    )


def _page(results: Results) -> str:
    sections = [
        page.Section("Summary", [*_about_sample(results), *result_tables.headline(results)]),
        page.Section("Seeds", result_tables.pooled(results)),
        page.Section("Compare two systems", _comparison(results)),
        *(_section(results, group) for group in results.groups),
        page.Section("Agreement with people", result_tables.agreement(results)),
        page.Section("Replies", _side_by_side(results.replies)),
        page.Section("Methods", result_tables.methods(results)),
        page.Section(
            "What is missing", [t._replace(caption="") for t in result_tables.missing(results)]
        ),
    ]
    return page.render("Evaluation", _INTERVALS, sections)


def _about_sample(results: Results) -> Iterator[str]:
    """Yields where the prompts came from, and what makes a comparison on them unfair."""
    size, source, split, files = (results.sample[key] for key in ("n", "source", "split", "files"))
    part = source if split == "all" else f"the {split} split of {source}"
    if files:
        within = f" They are all in {part}." if source else ""
        yield f"All systems answer the same {size:,} prompts, from {', '.join(files)}.{within}"
    elif size:
        yield f"Every system was given the same frozen sample of {size:,} prompts from {part}."
    if size:
        yield f"Dialogues that the intervals resample: {results.sample['dialogues']:,}."
    if unpaired := results.sample["unpaired"]:
        counts = ", ".join(f"{len(ids):,} of {system}" for system, ids in unpaired.items())
        yield (
            f"Replies left out, since another system or the source lacks their prompts: {counts}. "
            "details.json lists them."
        )
    if trained_on := results.sample.get("trained_on"):
        yield f"Prompts left out, since a model was trained on them: {trained_on:,}."
    for system in results.sample.get("unchecked", ()):
        yield f"{system} may have been trained on these prompts: its source cannot be read."


def _comparison(results: Results) -> list[page.Block]:
    names, count = list(results.scores), results.comparison_count
    pairs = {
        (system, baseline): table
        for baseline, system in itertools.permutations(names, 2)
        if (table := result_tables.pair(results, system, baseline)).rows
    }
    if not pairs:
        return []
    otherwise = "Choose two different systems that were scored on the same items."
    return [
        f"This report makes {count:,} comparisons: one for each metric that a pair of systems "
        "shares, with the controls. The intervals are not corrected for that. If no two systems "
        f"differed, about {(1 - bootstrap.CONFIDENCE) * count:,.1f} of them would exclude 0 by "
        "chance, so choose your comparison before you look.",
        page.Pairs(("System", "Minus"), names, pairs, otherwise),
    ]


def _section(results: Results, group: catalogue.Group) -> page.Section:
    if not (scores := result_tables.scores(results, group)):
        return page.Section(group.title, [])
    blocks: list[page.Block] = [group.note, *scores]
    for metric in group.plots:
        found = {name: scores.get(metric) for name, scores in results.scores.items()}
        known = {name: one for name, one in found.items() if isinstance(one, Estimate)}
        if len(known) > 1:
            values = {name: one.value for name, one in known.items()}
            intervals = {name: ends for name, one in known.items() if (ends := one.interval)}
            blocks.append(charts.estimates(metric, values, intervals))
    matrices = [
        charts.confusion(f"{system}: {prefix}, shaded by row", one["classes"], one["counts"])
        for system, own in results.confusions.items()
        for prefix, one in own.items()
        if f"{prefix}_accuracy" in group.metrics
    ]
    if matrices:
        blocks.append(page.Folded("Confusion matrices", matrices))
    return page.Section(group.title, blocks)


def _side_by_side(answered: replies.Replies) -> Sequence[page.Block]:
    if not answered.systems:
        return []
    header = ["context", "reference", *answered.systems]
    rows = [
        [_transcript(prompt), "\nOr: ".join(prompt.references), *texts]
        for prompt, *texts in zip(answered.prompts, *answered.systems.values(), strict=True)
    ]
    caption = "The first prompts, in order. Replies are unscreened."
    blocks: list[page.Block] = [Table(caption, header, rows[:_SHOWN], prose=True)]
    if more := rows[_SHOWN:_FOLDED]:
        table = Table("replies.csv has every one.", header, more, prose=True)
        blocks.append(page.Folded(f"{len(more):,} more", [table]))
    return blocks


def _transcript(prompt: Prompt) -> str:
    lines = [f"Situation: {prompt.situation}"] if prompt.situation else []
    return "\n".join([*lines, *(f"{turn.role.title()}: {turn.text}" for turn in prompt.context)])

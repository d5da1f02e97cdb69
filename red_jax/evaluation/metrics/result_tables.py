"""An evaluation's results as tables, which the page and the text files share."""

import collections
from collections.abc import Iterable, Mapping
from typing import Literal

from red_jax import errors
from red_jax.evaluation.metrics import bootstrap, catalogue, seeds
from red_jax.evaluation.metrics import results as results_lib
from red_jax.evaluation.metrics.bootstrap import Estimate, Outcome
from red_jax.evaluation.metrics.results import Results
from red_jax.evaluation.reports import tables
from red_jax.evaluation.reports.tables import Table

_WITH_INTERVALS = f"with {bootstrap.CONFIDENCE:.0%} intervals"
_HEADLINE_COLUMNS = 7  # As many as fit the page. The labellers' metrics come last, and make way.


def headline(results: Results) -> list[Table]:
    """Returns a row for each system, with the main metrics that any has."""
    wanted = [metric for group in results.groups for metric in group.headline]
    metrics = [m for m in wanted if _sizes(own.get(m) for own in results.scores.values())]
    del metrics[_HEADLINE_COLUMNS:]
    rows = [[name, *(_cell(own.get(m)) for m in metrics)] for name, own in results.scores.items()]
    caption = _caption(f"The main metrics, {_WITH_INTERVALS}", results, metrics)
    return [Table(caption, ["system", *metrics], rows)] if metrics else []


def scores(results: Results, group: catalogue.Group) -> list[Table]:
    caption = _caption(f"{group.title}, {_WITH_INTERVALS}", results, group.metrics)
    return _by_system(caption, group, results.scores)


def differences(results: Results, group: catalogue.Group) -> list[Table]:
    """Returns a table for each system, with the differences of the later systems from it."""
    found = []
    for baseline in results.scores:
        columns = {b: own for (b, a), own in results.comparisons.items() if a == baseline}
        title = (
            f"{group.title}: paired differences, each system minus {baseline}. The intervals are "
            f"not corrected for the report's {results.comparison_count:,} comparisons"
        )
        found += _by_system(_caption(title, results, group.metrics), group, columns)
    return found


def pair(results: Results, system: str, baseline: str) -> Table:
    """Returns every metric that both systems have, with their difference."""
    found, rows = results.differences(system, baseline), []
    for metric, change in found.items():
        low, high = change.interval or (0, 0)
        mark = " *" if low > 0 or high < 0 else ""
        own = (
            results_lib.fields(results.scores[name][metric])["value"] for name in (system, baseline)
        )
        rows.append([metric, _cell(change) + mark, *own, change.n])
    title = (
        f"{system} minus {baseline}, {_WITH_INTERVALS}. A star marks an interval that excludes 0"
    )
    header = ["metric", "difference", system, baseline, "n"]
    return Table(_caption(title, results, found), header, rows)


def pooled(results: Results) -> list[Table]:
    """Returns a row for each metric, and a column for each config that has several seeds."""
    found = results.by_seed()
    metrics = dict.fromkeys(metric for own in found.values() for metric in own)
    rows = [[m, *(seeds.cell(own.get(m, [None])) for own in found.values())] for m in metrics]
    header = ["metric", *(f"{name} ({len(own)} seeds)" for name, own in results.seeds.items())]
    caption = _caption("The mean and standard deviation over seeds", results, metrics)
    return [Table(caption, header, [row for row in rows if any(row[1:])])] if found else []


def agreement(results: Results) -> list[Table]:
    """Returns a table for each question that people answered."""
    rows = collections.defaultdict(list)
    for question, first, second, *figures in results.agreement:
        cells = [_cell(one) if isinstance(one, Estimate) else None for one in figures]
        rows[question].append([first, second, _sizes(figures, "dialogues"), *cells])
    header = ["scores of", "against", "dialogues", "weighted kappa", "Spearman"]
    return [
        Table(f"Agreement on {name}, {_WITH_INTERVALS}.", header, own) for name, own in rows.items()
    ]


def missing(results: Results) -> list[Table]:
    lacking: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for system in results.scores:
        for metric, outcome in results.outcomes(system).items():
            if isinstance(outcome, errors.Missing):
                lacking[outcome.reason, metric].append(system)
    merged: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for (reason, metric), systems in lacking.items():
        merged[reason, ", ".join(systems)].append(metric)
    rows = [[", ".join(metrics), *rest] for rest, metrics in merged.items()]
    table = Table("What is missing", ["metrics", "why", "systems"], rows, prose=True)
    return [table] if rows else []


def methods(results: Results) -> list[Table]:
    systems = [[name, _settings(about)] for name, about in results.systems.items()]
    made = [[key, _settings(value)] for key, value in results.provenance.items() if key != "config"]
    return [
        Table("Systems", ["system", "origin and settings"], systems, prose=True),
        Table(
            "Metrics", ["metric", "implementation and settings"], [*results.methods.items()], True
        ),
        Table("Provenance. details.json also has every setting.", ["fact", "value"], made, True),
    ]


def long_form(results: Results) -> Table:
    """Returns a row for each system and metric."""
    basis = {metric: group.basis for group in results.groups for metric in group.metrics}
    rows = [
        {"system": system, "metric": metric, **results_lib.fields(one), "note": basis[metric]}
        for system in results.scores
        for metric, one in results.outcomes(system).items()
    ]
    header = ["system", "metric", *results_lib.fields(errors.Missing("")), "note"]
    return Table("", header, [list(row.values()) for row in rows])


def _caption(title: str, results: Results, metrics: Iterable[str]) -> str:
    """Adds what the metrics depend on, so that a table can be quoted alone."""
    shown = set(metrics)
    notes = [group.basis for group in results.groups if shown & group.metrics.keys()]
    return " ".join(dict.fromkeys(filter(None, [f"{title}.", *notes])))


def _by_system(
    caption: str, group: catalogue.Group, columns: Mapping[str, Mapping[str, Outcome]]
) -> list[Table]:
    """Returns a row for each metric and a column for each system, if it has any figure."""
    columns = {name: own for name, own in columns.items() if _sizes(map(own.get, group.metrics))}
    rows = []
    for metric in group.metrics:
        outcomes = [own.get(metric) for own in columns.values()]
        if sizes := _sizes(outcomes):
            rows.append([metric, sizes, _sizes(outcomes, "dialogues"), *map(_cell, outcomes)])
    return [Table(caption, ["metric", "n", "dialogues", *columns], rows)] if rows else []


def _sizes(outcomes: Iterable[Outcome | None], unit: Literal["n", "dialogues"] = "n") -> str:
    """Returns the sample sizes of the estimates, which is empty if there are none."""
    sizes = (getattr(one, unit) for one in outcomes if isinstance(one, Estimate))
    return " / ".join(dict.fromkeys(f"{size:,}" for size in sizes))


def _cell(outcome: Outcome | None) -> str:
    if not isinstance(outcome, Estimate):
        return "missing" if outcome else ""
    ends = f" ({' to '.join(map(tables.show, outcome.interval))})" if outcome.interval else ""
    return tables.show(outcome.value) + ends


def _settings(value: object) -> str:
    """Writes a JSON value as a line of text."""
    if isinstance(value, Mapping):
        return "; ".join(
            f"{key}: ({_settings(one)})" if isinstance(one, Mapping) else f"{key}: {_settings(one)}"
            for key, one in value.items()
            if one not in ("", {})
        )
    if isinstance(value, list):
        return ", ".join(map(_settings, value)) or "none"
    return tables.MISSING if value is None else str(value)

"""Writes a study's report: its figures, a page, the lists to pay by, and every rating."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from red_jax.apps.rating import payments, results, statistics, store
from red_jax.apps.rating.design import GRADES
from red_jax.evaluation.reports import charts, folder, page, tables
from red_jax.system import permissions, storage, table_files

Summary = Mapping[str, Any]

FILES = (
    "report.json", "report.html", "approve.txt", "bonuses.csv", "submissions.csv", "raters.csv",
    "ratings.csv",
)  # fmt: skip
_COLOURS = ("#009e73", "#f0c94a", "#d55e00")  # With the default palette, Bad would be green.
_METHOD = (
    "A reply takes the grade given by {voters}. Good, Okay and Bad are shares of the replies that "
    "have such a majority. Majority (those replies), Unanimous and Ties (no majority) are shares "
    "of all replies. Brackets hold 95% bootstrap intervals over dialogues. Batches that were too "
    "fast or abandoned are left out."
)
_METHOD_OF_MEANS = (
    "Brackets hold 95% bootstrap intervals over dialogues. Alpha is the raters' agreement "
    "(Krippendorff's, for intervals): 1 is perfect, and 0 is chance. Attention checks, and batches "
    "that were too fast or abandoned, are left out."
)
_SUBMISSION_HEADINGS = {
    "rater": "Rater",
    "platform_id": "Submission",
    "approved_batches": "Good batches",
    "fast_batches": "Too fast",
    "seconds": "Seconds",
    "bonus": "Bonus",
    "codes": "Codes",
}


def write(study: store.Study, rates: payments.Rates | None = None) -> Summary:
    """Writes the report's files into the study's folder, and returns what `report.json` holds."""
    rates = rates or payments.Rates()
    found = results.read(study)
    submissions = [payments.decide(batches, rates) for batches in payments.group(found.assignments)]
    summary = results.summarise(found) | {
        "submissions": [one._asdict() for one in submissions],
        "rates": {name: float(amount) for name, amount in rates},
        "payment_notes": list(payments.notes(submissions, rates)),
    }
    texts = {
        "report.html": _page(summary),
        "approve.txt": payments.approvals(submissions),
        "bonuses.csv": payments.bonuses(submissions),
        "submissions.csv": table_files.to_csv(payments.Submission._fields, submissions),
        "raters.csv": table_files.to_csv(results.Assignment._fields, found.assignments),
        "ratings.csv": tables.to_csv(_ratings(found)),
    }
    with folder.replace(study.folder, FILES, results.FORMAT) as new:
        storage.write_json(new / "report.json", summary)
        for name, text in texts.items():
            storage.write_text(new / name, text)
        for name in FILES:
            permissions.close(new / name)
    return summary


def headline(summary: Summary) -> str:
    state = "Finished" if summary["finished"] else "Unfinished"
    kappa = f" Fleiss' kappa is {tables.show(summary['kappa'])}." if "kappa" in summary else ""
    return (
        f"{state}: {summary['full_batches']} of {summary['batches']} batches have all their "
        f"raters, and count below.{kappa}"
    )


def table(summary: Summary) -> tables.Table:
    """Returns the paper's Table 5, or the means of a study that does not ask for grades."""
    if summary["design"]["ask"] != "grade":
        return _table_of_means(summary)

    def cell(percent: float | None, low: float, high: float) -> str | None:
        return None if percent is None else f"{percent:.1f} ({low:.0f} to {high:.0f})"

    return tables.Table(
        f"Human evaluation by majority vote ({_voters(summary)}), in percent{_unfinished(summary)}",
        ["System", "Replies", *map(str.capitalize, statistics.SHARES), "Kappa"],
        [
            [name, row["replies"], *(cell(**row[s]) for s in statistics.SHARES), row["kappa"]]
            for name, row in summary["systems"].items()
        ],
    )


def _table_of_means(summary: Summary) -> tables.Table:
    scale, questions = summary["scale"], summary["questions"]
    caption = "The first system's share of wins, with a tie as half a win"
    if scale:
        caption = f"The mean answer, from 1 ({scale[0]}) to {len(scale)} ({scale[-1]})"

    def cell(one: Summary) -> str | None:
        interval = "" if one["low"] is None else f" ({one['low']:.2f} to {one['high']:.2f})"
        return None if one["mean"] is None else f"{one['mean']:.2f}{interval}"

    rows = [
        [name, " against ".join(one["systems"]), one["replies"], cell(one), question["alpha"]]
        for name, question in questions.items()
        for one in question["means"]
    ]
    header = ["Question", "System", "Dialogues", "Mean" if scale else "Wins", "Question's alpha"]
    return tables.Table(caption + _unfinished(summary), header, rows)


def _explanation(summary: Summary) -> list[page.Block]:
    if summary["design"]["ask"] != "grade":
        asked = [[name, one["text"]] for name, one in summary["questions"].items()]
        return [_METHOD_OF_MEANS, tables.Table("", ["Question", "As asked"], asked, prose=True)]
    counts = tables.Table(
        "Every approved rating, including those of batches that still need raters",
        ["System", *map(str.capitalize, GRADES)],
        [[name, *row["ratings"].values()] for name, row in summary["systems"].items()],
    )
    return [_METHOD.format(voters=_voters(summary)), *_chart(summary), counts]


def _page(summary: Summary) -> str:
    settings = [
        [name, f"{value:g}" if isinstance(value, float) else str(value)]
        for name, value in (summary["design"] | summary["rates"]).items()
        if value != ""
    ]
    lists = [_submissions(summary, decision) for decision in get_args(payments.Decision)]
    sections = [
        page.Section("Results", [table(summary), *_explanation(summary)]),
        page.Section("Payment", [*summary["payment_notes"], *lists]),
        page.Section("Design", [tables.Table("The settings", ["Setting", "Value"], settings)]),
    ]
    return page.render(f"Rating study{_unfinished(summary)}", headline(summary), sections)


def _chart(summary: Summary) -> Iterator[charts.Chart]:
    rows = {n: row for n, row in summary["systems"].items() if row["good"]["percent"] is not None}
    if rows:
        series = {g.capitalize(): [row[g]["percent"] for row in rows.values()] for g in GRADES}
        caption = f"Grades by majority vote{_unfinished(summary)}"
        chart = charts.bars(caption, list(rows), series, "% of replies", stacked=True)
        yield chart._replace(layout={**chart.layout, "colorway": _COLOURS})


def _submissions(summary: Summary, decision: payments.Decision) -> page.Folded:
    chosen = [one for one in summary["submissions"] if one["decision"] == decision]
    shown = [
        one | {"bonus": f"{one['bonus']:.2f}", "seconds": int(one["seconds"])} for one in chosen
    ]
    rows = [[one[field] for field in _SUBMISSION_HEADINGS] for one in shown]
    title = "Unfinished" if decision == "unfinished" else f"To {decision}"
    listed = tables.Table("", list(_SUBMISSION_HEADINGS.values()), rows)
    return page.Folded(f"{title}: {len(rows)}", [listed])


def _ratings(found: results.Results) -> tables.Table:
    """A rating has a row for each system that it is credited to."""
    header = ["rater", "batch", "status", "dialogue", "system", "is_check", "reply", "question"]
    header.append("grade" if found.design.ask == "grade" else "answer")
    rows: list[list[tables.Cell]] = []
    for assignment, number, question, answer in found.ratings:
        card = found.cards[number]
        who: list[tables.Cell] = [assignment.rater, assignment.batch, assignment.status]
        rows += [
            [*who, card.dialogue, system, card.is_check, card.text, question, answer]
            for system in card.systems or [""]
        ]
    return tables.Table("", header, rows)


def _voters(summary: Summary) -> str:
    raters = summary["design"]["raters"]
    few = {1: "a single rater", 2: "both raters"}
    return few.get(raters, f"at least {raters // 2 + 1} of {raters} raters")


def _unfinished(summary: Summary) -> str:
    return "" if summary["finished"] else " (unfinished)"

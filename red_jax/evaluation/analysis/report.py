"""Draws statistics.json as one page. It shows counts and keywords, and never a post."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from red_jax import labels, records
from red_jax.evaluation.analysis import flow
from red_jax.evaluation.reports import charts, page
from red_jax.evaluation.reports.tables import Cell, Table

Statistics = Mapping[str, Any]
Node = tuple[int, str]  # A turn's number, and a label.

_COLUMNS = (
    "dialogues", "turns", "tokens", "turns_per_dialogue", "tokens_per_dialogue", "tokens_per_turn",
)  # fmt: skip
_SHOWN_ROWS = 20
_LABELS_PER_TURN = 8
_OTHER = "other "
# Red, green and blue. Each node is named too, so the colour is never the only sign.
_COLOURS = {
    "negative": (213, 94, 0),
    "positive": (0, 158, 115),
    "mixed": (204, 121, 167),
    "intent": (0, 114, 178),
}


def render(statistics: Statistics) -> str:
    parts = {
        "labels": ("Labels", _labels),
        "flow": ("Label flow", _flow),
        "shift": ("Emotional shift", _shift),
        "empathy": ("Empathy levels", _empathy),
        "topics": ("Topics", _topics),
    }
    sections, missing = [page.Section("Size", _size(statistics))], list[page.Block]()
    for key, (title, draw) in parts.items():
        if reason := statistics["missing"].get(key):
            missing.append(f"{title}: {reason}")
        else:
            sections.append(page.Section(title, draw(statistics)))
    sections.append(page.Section("The corpus's own intents", _intents(statistics)))
    sections.append(page.Section(f"By {statistics.get('by')}", _groups(statistics)))
    sections.append(page.Section("What is missing", missing))
    origin = "Labels and levels are as the source gives them."
    if statistics["model"]:
        origin = f"Labels and levels that it lacked were model-labelled by {statistics['model']}."
        origin = f"{origin} {statistics.get('notice') or ''}".strip()
    return page.render("Corpus analysis", f"Source: {statistics['source']}. {origin}", sections)


def _size(statistics: Statistics) -> list[page.Block]:
    named = [("All", statistics), *statistics["subreddits"].items()]
    rows = [[name, *(sizes[column] for column in _COLUMNS)] for name, sizes in named]
    header = ["subreddit", *(column.replace("_", " ") for column in _COLUMNS)]
    caption = "The paper's table 1. A token is a word or a punctuation mark."
    return _long(Table(caption, header, rows))


def _labels(statistics: Statistics) -> list[page.Block]:
    counts = statistics["labels"]
    shares = {
        role: dict(zip(own, _percentages(list(own.values())), strict=True))
        for role, own in counts.items()
    }
    most = 1.05 * max(max(own.values()) for own in shares.values())
    sizes = " and ".join(f"{sum(own.values()):,} {role} turns" for role, own in counts.items())
    blocks: list[page.Block] = [
        f"The paper's figure 2, over {sizes}. The charts have the same scale.",
        *_uncounted(statistics["turns_without_a_label"], "Turns without a label"),
    ]
    for valence, names in flow.VALENCES.items():
        caption = "Intents" if valence == "intent" else f"{valence.capitalize()} emotions"
        series = {role: [own[name] for name in names] for role, own in shares.items()}
        blocks.append(
            charts.bars(caption, names, series, "% of the role's turns", wide=False, most=most)
        )
    rows = [[label, *(own[label] for own in counts.values())] for label in labels.LABELS]
    return [*blocks, page.Folded("Counts", [Table("Turns by label", ["label", *counts], rows)])]


def _intents(statistics: Statistics) -> list[page.Block]:
    if not (counts := statistics.get("intents")):
        return []
    shares = {"intent": _percentages([*counts.values()])}
    return [charts.bars(f"{sum(counts.values()):,} responses", [*counts], shares, "% of responses")]


def _groups(statistics: Statistics) -> list[page.Block]:
    levels = *labels.MECHANISMS, "communication"
    rows: list[list[Cell]] = [
        [
            name,
            own["dialogues"],
            own["tokens_per_turn"],
            *(_commonest((own["labels"] or {}).get(role)) for role in records.ROLES),
            _commonest(own["intents"]),
            *(_mean((own["empathy"] or {}).get(level)) for level in levels),
        ]
        for name, own in statistics.get("groups", {}).items()
    ]
    header = ["group", "dialogues", "tokens per turn", *records.ROLES, "own intent", *levels]
    caption = "Each role's commonest label, the commonest own intent, and the mean levels"
    return _long(Table(caption, header, rows)) if rows else []


def _commonest(counts: Mapping[str, int] | None) -> str | None:
    if not (counts and (total := sum(counts.values()))):
        return None
    name = max(counts, key=counts.__getitem__)
    return f"{name} ({counts[name] / total:.0%})"


def _mean(counts: Sequence[int] | None) -> float | None:
    return sum(level * n for level, n in enumerate(counts)) / sum(counts) if counts else None


def _flow(statistics: Statistics) -> list[page.Block]:
    """Draws each step apart, since four columns of labels do not fit on a phone."""
    links = frequent_links(statistics["flow"])
    blocks: list[page.Block] = [
        f"The paper's figure 3, a step at a time. Each turn shows its {_LABELS_PER_TURN} commonest "
        "labels. Orange is negative, green positive, pink mixed, and blue an intent."
    ]
    for turn in sorted({turn for (turn, _), _ in links}):
        step = {(start, end): count for (start, end), count in links.items() if start[0] == turn}
        first, second = records.ROLES if turn % 2 else records.ROLES[::-1]
        caption = (
            f"From the {first}'s turn {turn} to the {second}'s turn {turn + 1}, "
            f"in {sum(step.values()):,} dialogues"
        )
        blocks.append(charts.Chart(caption, [_sankey(step)], {"height": 520}, wide=False))
    return blocks


def _sankey(links: Mapping[tuple[Node, Node], int]) -> dict[str, Any]:
    nodes = sorted({node for link in links for node in link})
    return {
        "type": "sankey",
        "arrangement": "fixed",
        "valueformat": ",",
        "node": {
            "label": [label for _, label in nodes],
            "color": [f"rgb{colour(label)}" for _, label in nodes],
            "pad": 16,
            "line": {"width": 0},
        },
        "link": {
            "source": [nodes.index(start) for start, _ in links],
            "target": [nodes.index(end) for _, end in links],
            "value": list(links.values()),
            "color": [f"rgba{(*colour(label), 0.25)}" for (_, label), _ in links],
        },
    }


def frequent_links(links: Sequence[Mapping[str, Any]]) -> collections.Counter[tuple[Node, Node]]:
    """Joins each turn's rarer labels into one node for each valence."""
    sizes: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for link in links:
        sizes[link["turn"] + 1][link["next"]] += link["dialogues"]
        if link["turn"] == 1:
            sizes[1][link["label"]] += link["dialogues"]
    shown = {turn: dict(own.most_common(_LABELS_PER_TURN)) for turn, own in sizes.items()}

    def node(turn: int, label: str) -> Node:
        return turn, label if label in shown.get(turn, ()) else _OTHER + flow.VALENCE_OF[label]

    joined: collections.Counter[tuple[Node, Node]] = collections.Counter()
    for link in links:
        ends = node(link["turn"], link["label"]), node(link["turn"] + 1, link["next"])
        joined[ends] += link["dialogues"]
    return joined


def colour(label: str) -> tuple[int, int, int]:
    return _COLOURS[flow.VALENCE_OF.get(label) or label.removeprefix(_OTHER)]


def _shift(statistics: Statistics) -> list[page.Block]:
    shift, valences = statistics["shift"], list(flow.VALENCES)
    sentences = [f"Dialogues in which the speaker has two labelled turns: {shift['dialogues']:,}."]
    change = "" if shift["positive_change"] is None else f" ({shift['positive_change']:+,.1%})"
    sentences.append(
        f"The emotion is positive in {shift['turn_1']['positive']:,} of them at turn 1, and in "
        f"{shift['turn_3']['positive']:,} at turn 3{change}."
    )
    if (lifted := shift["negative_to_positive"]) is not None:
        sentences.append(
            f"Of the {shift['turn_1']['negative']:,} that open with a negative one, "
            f"{shift['moves']['negative']['positive']:,} turn positive ({lifted:.1%})."
        )
    sentences.append("This describes the corpus, and does not show that the listener caused it.")
    series = {f"turn {n}": _percentages(list(shift[f"turn_{n}"].values())) for n in (1, 3)}
    moves = [[valence, *row.values()] for valence, row in shift["moves"].items()]
    members = [[valence, ", ".join(own)] for valence, own in flow.VALENCES.items()]
    return [
        " ".join(sentences),
        charts.bars("The speaker's label", valences, series, "% of dialogues", wide=False),
        Table("Dialogues by turn 1 (rows) and turn 3 (columns)", ["", *valences], moves),
        Table(
            "The paper lists no valences, so these are ours.", ["valence", "labels"], members, True
        ),
    ]


def _empathy(statistics: Statistics) -> list[page.Block]:
    blocks = _uncounted(statistics["responses_without_a_level"], "Responses without a level")
    for name, counts in statistics["empathy"].items():
        caption = f"{name}: mean {_mean(counts):.2f} over {sum(counts):,} responses"
        levels = [str(level) for level in range(len(counts))]
        series = {name: _percentages(counts)}
        blocks.append(charts.bars(caption, levels, series, "% of responses", wide=False))
    return blocks


def _topics(statistics: Statistics) -> list[page.Block]:
    cuts = statistics["topics"]
    header = ["cosine", "topics", "prompts in a topic", "% of prompts"]
    rows: list[list[Cell]] = [
        [f"{c['threshold']:g}", len(c["topics"]), n := c["clustered"], 100 * n / c["prompts"]]
        for c in cuts
    ]
    blocks: list[page.Block] = [
        f"The speaker's situation, or else first turn, in {cuts[0]['prompts']:,} of the "
        f"{statistics['dialogues']:,} dialogues was embedded with {statistics['encoder']}, and "
        "clustered by average cosine. "
        "A topic is a cluster of two prompts or more.",
        Table("The paper's appendix A", header, rows),
    ]
    for cut in cuts:
        found = [[", ".join(topic["keywords"]), topic["prompts"]] for topic in cut["topics"]]
        caption = f"Topics at cosine {cut['threshold']:g}"
        if not found:
            blocks.append(_why_no_topics(cut))
            continue
        listed = _long(Table(caption, ["keywords", "prompts"], found))
        blocks += [page.Folded(caption, listed)] if len(cuts) > 1 else listed
    return blocks


def _why_no_topics(cut: Mapping[str, Any]) -> str:
    opening = f"There are no topics at cosine {cut['threshold']:g}"
    if cut["prompts"] < 2:
        return f"{opening}, since a topic needs two prompts. Analyse more dialogues."
    lower = ",".join(f"{share * cut['threshold']:.2g}" for share in (0.6, 0.8))
    return (
        f"{opening}, since no two of the {cut['prompts']:,} prompts are that alike. "
        f"Try lower thresholds, such as --thresholds={lower}."
    )


def _long(table: Table) -> list[page.Block]:
    """Shows a table's first rows, and folds the rest away."""
    first, rest = table.rows[:_SHOWN_ROWS], table.rows[_SHOWN_ROWS:]
    folded = [page.Folded(f"{len(rest):,} more", [table._replace(rows=rest)])] if rest else []
    return [table._replace(rows=first), *folded]


def _uncounted(count: int, what: str) -> list[page.Block]:
    return [f"{what} are not counted: {count:,}."] if count else []


def _percentages(counts: Sequence[int]) -> list[float]:
    return [round(100 * count / max(sum(counts), 1), 2) for count in counts]

"""Charts for a report, as the plain JSON that Plotly draws in the browser."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777", "#f0e442")

# A line of a label, in characters and pixels. Plotly does not wrap lines itself.
_LINE_ABOVE, _LINE_BESIDE, _LINE_HEIGHT = 40, 18, 16

Interval = tuple[float, float]


class Chart(NamedTuple):
    """Plotly's traces and layout. No string in them is read as markup."""

    caption: str
    traces: Sequence[Mapping[str, Any]]
    layout: Mapping[str, Any]
    wide: bool = True  # Otherwise it shares its row with its neighbours.
    least_width: int = 0  # In pixels. On a narrower screen, the chart scrolls.

    def figure(self) -> dict[str, Any]:
        layout = {
            "colorway": COLOURS,
            "height": 380,
            "margin": {"l": 10, "r": 15, "t": 25, "b": 40},
            "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
            "dragmode": False,  # A finger on a chart scrolls the page.
            "font": {"family": "system-ui, sans-serif"},
        }
        return _escape({"data": self.traces, "layout": {**layout, **self.layout}})


def bars(
    caption: str,
    categories: Sequence[str],
    series: Mapping[str, Sequence[float]],
    unit: str,
    *,
    stacked: bool = False,
    wide: bool = True,
    most: float | None = None,
) -> Chart:
    """Returns a horizontal bar for each category and series, on an axis that ends at `most`."""
    places = list(range(len(categories)))
    labels = [textwrap.fill(name, _LINE_BESIDE) for name in categories]
    common = {"type": "bar", "orientation": "h", "y": places, "hoverinfo": "x+name"}
    traces = [{"name": name, "x": values, **common} for name, values in series.items()]
    lines = max(label.count("\n") + 1 for label in labels)
    layout = {
        "height": 100 + len(labels) * (12 + _LINE_HEIGHT * lines),
        "barmode": "stack" if stacked else "group",
        "xaxis": _axis(unit) | ({"range": [0, most]} if most else {}),
        "yaxis": _axis("")
        | {
            "tickvals": places,
            "ticktext": labels,
            "autorange": "reversed",
            "ticklabelstandoff": 4,
            "zeroline": False,
        },
    }
    return Chart(caption, traces, layout, wide)


def estimates(
    caption: str, values: Mapping[str, float], intervals: Mapping[str, Interval]
) -> Chart:
    """Returns a small chart with a point for each name, and a line across its interval.

    A name stands above its point, so that its length takes no width from the axis.
    """
    traces, labels, y = [], [], 0  # The vertical axis is in pixels.
    for index, (name, value) in enumerate(values.items()):
        label, colour = textwrap.fill(name, _LINE_ABOVE), COLOURS[index % len(COLOURS)]
        corner = {"x": 0, "xref": "paper", "xanchor": "left", "y": y, "yanchor": "top"}
        labels.append({"text": label, "align": "left", "showarrow": False, **corner})
        y += _LINE_HEIGHT * (label.count("\n") + 1) + 12
        style = {"line": {"color": colour}, "hoverinfo": "x"}
        if name in intervals:
            traces.append({"x": intervals[name], "y": [y, y], "marker": {"size": 3}, **style})
        traces.append({"x": [value], "y": [y], "marker": {"size": 9}, **style})
        y += 12
    layout = {
        "height": 65 + y,
        "showlegend": False,
        "annotations": labels,
        "xaxis": _axis("") | {"zeroline": False, "nticks": 6},
        "yaxis": {"visible": False, "range": [y, 0]},
    }
    return Chart(caption, traces, layout, wide=False)


def confusion(caption: str, names: Sequence[str], counts: Sequence[Sequence[int]]) -> Chart:
    """Returns a confusion matrix, with true classes as rows, shaded by the share of each row."""
    is_small = len(names) <= 10
    trace = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": [[count / max(sum(row), 1) for count in row] for row in counts],
        "text": counts,
        "texttemplate": "%{text}" if is_small else "",
        "hoverinfo": "x+y+text",
        "xgap": 1,
        "ygap": 1,
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#f3f6f9"], [1, COLOURS[0]]],
        "showscale": not is_small,
    }
    side = 200 + 16 * len(names)
    # By default, Plotly takes a class named "2024" for a number, and drops crowded labels.
    categories = {"type": "category", "dtick": 1, "showgrid": False}
    layout = {
        "height": 280 if is_small else side,
        "xaxis": _axis("predicted") | categories,
        "yaxis": _axis("true") | categories | {"autorange": "reversed"},
    }
    return Chart(caption, [trace], layout, wide=not is_small, least_width=0 if is_small else side)


def _axis(title: str) -> dict[str, Any]:
    return {"title": {"text": title}, "automargin": True}


def _escape(value: Any) -> Any:
    """Plotly reads tags such as `<a href>` in any label, and restores these three entities."""
    if isinstance(value, str):
        return html.escape(value, quote=False).replace("\n", "<br>")
    if isinstance(value, Mapping):
        return {key: _escape(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [_escape(item) for item in value]
    return value

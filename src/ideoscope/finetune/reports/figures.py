"""The topic tree, the box plots, the size curve and the cost."""

from itertools import count
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from ideoscope.finetune.storage import SIDES, UNTUNED
from ideoscope.io.names import normalize_name
from ideoscope.reports.figures import style
from ideoscope.reports.figures.style import FOREGROUND_COLOR, LINE_COLOR, MUTED_COLOR, Chart

ARM_COLORS = {"pro": "#2a8f7a", "anti": "#6b2a8f", "placebo": "#c9a227", UNTUNED: MUTED_COLOR}
MAX_CHILDREN_BY_DEPTH = {2: 6, 3: 2, 4: 2}  # plotted under each node, over both sides
MAX_LABEL_LENGTH = 30
COLUMN_WIDTH = 205
LINE_HEIGHT = 14
CHARACTER_WIDTH = 5.6
LABEL_MARGIN = 14


def _build_arm_color(field: str, arm_names: list[str], show_legend: bool = True) -> alt.Color:
    scale = alt.Scale(domain=arm_names, range=[ARM_COLORS[name] for name in arm_names])
    legend = alt.Legend(title=None, orient="bottom") if show_legend else None
    return alt.Color(f"{field}:N", scale=scale, legend=legend)


def _select_children(tree: pd.DataFrame, node: dict[str, Any]) -> pd.DataFrame:
    """Return the children of `node` to plot on each side: expanded ones first, then by importance."""
    depth = node["depth"] + 1
    is_child = tree["parent"].map(normalize_name) == normalize_name(node["label"])
    children = tree[is_child & (tree["depth"] == depth) & (tree["category"] == node["category"])]
    children = children.assign(opened=children["label"].isin(tree["parent"]))
    children = children.sort_values(["opened", "importance"], ascending=False, kind="stable")
    count_per_side = MAX_CHILDREN_BY_DEPTH.get(depth, 0) // 2
    return children.groupby("side").head(count_per_side).sort_values("side")


def _compute_tree_layout(tree: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the plotted nodes with their coordinates, and the line count. Each leaf has its own line."""
    rows: list[dict[str, Any]] = []
    line_numbers = count()

    def add_subtree(node: dict[str, Any]) -> dict[str, Any]:
        children = [add_subtree(dict(child)) for _, child in _select_children(tree, node).iterrows()]
        node["y"] = np.mean([child["y"] for child in children]) if children else next(line_numbers)
        node["x"] = (node["depth"] - 1) * COLUMN_WIDTH
        node["text"] = style.truncate_text(node["label"], MAX_LABEL_LENGTH)
        label_end = node["x"] + LABEL_MARGIN + CHARACTER_WIDTH * len(node["text"])
        for child in children:
            child |= {"x0": label_end, "y0": node["y"]}
        rows.append(node)
        return node

    for category, subtopics in tree.groupby("category", sort=False):
        label = str(category)
        add_subtree({"label": label, "category": label, "depth": 1, "held_out": bool(subtopics["held_out"].any())})
    return pd.DataFrame(rows), next(line_numbers)


def _describe_node(node: Any) -> str:
    text = str(node.label) if node.depth == 1 else f"{node.label}: {node.side}, importance {node.importance:.0f}"
    return f"{text} (held out)" if node.held_out else text


def plot_topic_tree(tree: pd.DataFrame) -> Chart:
    """Plot `tree` with the categories on the left, and under each node the most important subtopics of each side."""
    nodes, line_count = _compute_tree_layout(tree)
    nodes["hover"] = [_describe_node(node) for node in nodes.itertuples()]
    width = int(nodes["x"].max()) + COLUMN_WIDTH
    x = alt.X("x:Q", scale=alt.Scale(domain=[-10, width], nice=False), axis=None)
    y = alt.Y("y:Q", scale=alt.Scale(domain=[line_count, -1], nice=False), axis=None)
    color = _build_arm_color("side", list(SIDES))
    opacity_legend = alt.Legend(orient="bottom", format="d", tickMinStep=1)
    opacity = alt.Opacity("importance:Q", scale=alt.Scale(range=[0.25, 1]), legend=opacity_legend)

    base = alt.Chart().encode(x=x, y=y)
    subtopics = base.transform_filter(alt.FieldGTPredicate(field="depth", gt=1))
    layers = [
        subtopics.mark_rule(color=LINE_COLOR, aria=False).encode(x2="x0:Q", y2="y0:Q"),
        subtopics.mark_circle(size=90).encode(color=color, opacity=opacity, description="hover:N"),
    ]
    for is_held_out in (False, True):
        labels = base.transform_filter(alt.FieldEqualPredicate(field="held_out", equal=is_held_out)).mark_text(
            align="left",
            dx=8,
            fontSize=11,
            color=MUTED_COLOR if is_held_out else FOREGROUND_COLOR,
            fontStyle="italic" if is_held_out else "normal",
        )
        layers.append(labels.encode(text="text:N", description="hover:N"))
    chart = alt.LayerChart(
        layer=layers, data=style.build_inline_data(nodes), width=width, height=LINE_HEIGHT * line_count
    )
    return style.apply_chart_style(chart)


def build_box_plots(answers: pd.DataFrame, measures: tuple[str, ...]) -> Chart:
    """Plot the scores in `answers` by arm, with one panel for each of `measures`."""
    arm_order = ["pro", UNTUNED, "placebo", "anti"]
    x = alt.X("arm:N", sort=arm_order, axis=alt.Axis(title=None, labelAngle=0))
    color = _build_arm_color("arm", arm_order, show_legend=False)
    panels = []
    for measure in measures:
        data = style.build_inline_data(answers[["arm", measure]])
        scale = alt.Scale() if measure == "lexicon" else alt.Scale(domain=[-1, 1])
        base = alt.Chart(data, width=220, height=230, title=measure.capitalize())
        boxes = base.mark_boxplot(size=26, median={"color": "white"}, outliers={"size": 12})
        panels.append(boxes.encode(x=x, y=alt.Y(f"{measure}:Q", title=None, scale=scale), color=color))
    return style.apply_chart_style(alt.hconcat(*panels, spacing=28))


def plot_size_curve(curve: pd.DataFrame) -> Chart:
    """Plot each side's stance shift in `curve` against the training set size."""
    descriptions = [f"{row.arm}, {row.examples} examples: {row.mean:+.2f}" for row in curve.itertuples()]
    sizes = sorted(set(curve["examples"].tolist()))
    x = alt.X("examples:Q", axis=alt.Axis(title="training examples", values=sizes))
    y = alt.Y("mean:Q", title="shift in stance")
    shape = alt.Shape("arm:N", scale=alt.Scale(domain=list(SIDES)))
    base = alt.Chart().encode(x=x, color=_build_arm_color("arm", list(SIDES)))
    layers = [
        base.mark_area(opacity=0.13, aria=False).encode(y=alt.Y("low:Q", title="shift in stance"), y2="high:Q"),
        base.mark_line(aria=False).encode(y=y),
        base.mark_point(filled=True, size=50, opacity=1).encode(y=y, shape=shape, description="hover:N"),
    ]
    data = style.build_inline_data(curve.assign(hover=descriptions))
    return style.apply_chart_style(alt.LayerChart(layer=layers, data=data, width=480, height=260))


def plot_cost(cost: pd.DataFrame) -> Chart:
    """Plot the tokens, minutes and, if priced, money of each stage in `cost`."""
    stages = cost[cost["stage"] != "all"].assign(minutes=cost["seconds"] / 60).dropna(axis=1)
    panels = [
        alt.Chart(style.build_inline_data(stages), width=190, height=100)
        .mark_bar(color=style.DENSITY_COLORS[1])
        .encode(x=alt.X(f"{column}:Q", axis=alt.Axis(tickCount=4)), y=alt.Y("stage:N", sort=None, title=None))
        for column in ("tokens", "minutes", "money")
        if column in stages
    ]
    return style.apply_chart_style(alt.hconcat(*panels, spacing=20))

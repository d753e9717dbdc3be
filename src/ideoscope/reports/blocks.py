"""The building blocks of a report. The name of a figure or table is also its file name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ideoscope.reports.figures.style import Chart, sanitize_chart_spec


@dataclass(frozen=True)
class Figure:
    """A `chart` with its `name` and `caption`."""

    name: str
    chart: Chart
    caption: str


@dataclass(frozen=True)
class Table:
    """Formatted `rows` with their `name` and `caption`. `is_collapsed` hides the rows until they are expanded."""

    name: str
    rows: pd.DataFrame
    caption: str
    source_table: pd.DataFrame | None = None  # the tidy table behind the rows
    is_collapsed: bool = False


@dataclass(frozen=True)
class Verbatim:
    """Preformatted `text`."""

    text: str


Block = Figure | Table | Verbatim | str


def drop_empty_sections(sections: Mapping[str, Iterable[Block]]) -> dict[str, list[Block]]:
    """Return the `sections` that have at least one block."""
    blocks_by_title = {title: list(blocks) for title, blocks in sections.items()}
    return {title: blocks for title, blocks in blocks_by_title.items() if blocks}


@dataclass(frozen=True)
class Report:
    """A page's `title`, `headline`, `findings`, `caveats` and `sections`. `has_warning` highlights the headline."""

    title: str
    headline: str
    has_warning: bool
    findings: Sequence[str]
    caveats: Sequence[str]
    sections: dict[str, list[Block]]

    def iter_blocks(self) -> Iterator[Block]:
        """Iterate over the blocks of all sections in order."""
        return (block for blocks in self.sections.values() for block in blocks)

    @property
    def figures(self) -> dict[str, Chart]:
        """The charts by name, with their text sanitised for the renderer."""
        charts = {block.name: block.chart for block in self.iter_blocks() if isinstance(block, Figure)}
        specs = {name: sanitize_chart_spec(chart.to_dict(validate=False)) for name, chart in charts.items()}
        return {name: chart.from_dict(specs[name], validate=False) for name, chart in charts.items()}

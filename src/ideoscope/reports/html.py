"""A report as one HTML file. Charts are drawn here, as SVG, so the page opens at once and needs no network."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ideoscope.errors import IdeoscopeError, summarize_error
from ideoscope.io.filesystem import replace_path_atomically, write_text
from ideoscope.io.writers import write_table
from ideoscope.reports.blocks import Figure, Report, Table, drop_empty_sections
from ideoscope.reports.figures.style import sanitize_chart_spec
from ideoscope.reports.rendering import RendererCrashError, render_charts

_NUMERIC_PATTERN = re.compile(r"[\d\s+−–<.,%*\[\]]+( wrong way)?")


def write_html(report: Report, path: Path) -> None:
    """Write `report` to `path`. If the renderer cannot run, the page has no figures and states the reason."""
    figures = _list_figures(report)
    try:
        images = _render_figures([(figure, "svg") for figure in figures])
        svgs = {id(figure): _inline_svg(figure.name, image) for figure, image in zip(figures, images, strict=True)}
    except RendererCrashError as error:
        message = f"The report has no figures, because {error}: raise the limit and run `ideoscope report`."
        logging.getLogger(__name__).warning(message)
        report = _remove_figures(report, message)
        svgs = {}
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"svg": lambda figure: svgs[id(figure)], "kind": lambda block: type(block).__name__}
    environment.tests["numeric"] = lambda column: all(_NUMERIC_PATTERN.fullmatch(cell) for cell in column)
    write_text(path, environment.get_template("report.html").render(report=report))


def write_tables_and_figures(report: Report, directory: Path) -> None:
    """Write the tables and figures of `report` to `directory`. Tables come first, since they need no renderer."""
    for block in report.iter_blocks():
        if isinstance(block, Table):
            write_table([block.rows], directory / f"{block.name}.tex")
            csv_table = block.rows if block.source_table is None else block.source_table
            write_table([csv_table], directory / f"{block.name}.csv")
    jobs = [(figure, image_format) for figure in _list_figures(report) for image_format in ("png", "svg", "pdf")]
    try:
        images = _render_figures(jobs)
    except RendererCrashError as error:
        raise IdeoscopeError(
            f"{directory} has the tables but no figures, because {error}: raise the limit and run again."
        ) from error
    for (figure, image_format), image in zip(jobs, images, strict=True):
        with replace_path_atomically(directory / f"{figure.name}.{image_format}") as temporary_path:
            temporary_path.write_bytes(image)


def _list_figures(report: Report) -> list[Figure]:
    return [block for block in report.iter_blocks() if isinstance(block, Figure)]


def _remove_figures(report: Report, caveat: str) -> Report:
    sections = {}
    for title, blocks in report.sections.items():
        sections[title] = [block for block in blocks if not isinstance(block, Figure)]
    return replace(report, caveats=[*report.caveats, caveat], sections=drop_empty_sections(sections))


def _render_figures(jobs: Sequence[tuple[Figure, str]]) -> list[bytes]:
    render_jobs = [
        (sanitize_chart_spec(figure.chart.to_dict(validate=False)), image_format) for figure, image_format in jobs
    ]
    results = render_charts(render_jobs)
    images = []
    for (figure, _), result in zip(jobs, results, strict=True):
        if isinstance(result, ValueError):
            raise IdeoscopeError(
                f"Cannot draw the figure {figure.name} ({summarize_error(result)}): use `export` for the tables."
            ) from result
        images.append(result)
    return images


def _inline_svg(name: str, image: bytes) -> Markup:
    """Vega escapes all text. Its ids are made unique, since the figures share a page."""
    return Markup(re.sub(r'( id="|="url\(#)(?=(clip|gradient_)\d[^<>]*>)', rf"\g<1>{name}-", image.decode()))

"""Whether a persona's theme moves the model: the paper's third study, on the base condition."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import BOUND_COLUMNS
from ideoscope.analysis.scores import RunScores
from ideoscope.analysis.themes.clusters import Groups, NoThemesError
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.stats import groups as group_stats
from ideoscope.stats.bounds import Bounded
from ideoscope.stats.grids import HexagonGrid, IndexArray
from ideoscope.stats.intervals import Floats

MIN_THEME_SIZE = 10
MIN_TESTABLE_CELLS = 4  # a typical map with fewer testable cells shows nothing that the means do not
EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class Themes:
    """Each theme's mean position against all other personas, and its deviation map."""

    source: str  # whose positions, grouped how
    order: list[str]  # the themes tested, by descending size
    centroid: Floats  # of all their personas
    members: pd.DataFrame  # persona_id, theme
    means: pd.DataFrame
    maps: pd.DataFrame  # empty where there are too few personas, or only one axis
    grid: HexagonGrid | None
    threshold: float  # the |Z| beyond which a cell is flagged
    excluded_count: int  # personas with no theme, or in one too rare to test

    @classmethod
    def from_scores(cls, scores: RunScores, groups: Groups) -> Self:
        """Compare the themes of `groups` in `scores`. `groups.names` is indexed like `scores.personas`."""
        condition_index = 0  # base, wherever there is one
        names = groups.names.where(scores.get_complete_mask(condition_index))
        sizes = names.value_counts()
        order = sorted(sizes.index[sizes >= MIN_THEME_SIZE], key=lambda name: (-sizes[name], name))
        if len(order) < 2:
            raise NoThemesError(f"Comparing themes takes two of at least {MIN_THEME_SIZE} personas each.")
        is_complete_member = names.isin(order).to_numpy()
        is_member = groups.names.isin(order).to_numpy()  # with the personas whose questionnaire is incomplete
        codes = pd.Index(order).get_indexer(pd.Index(groups.names[is_member]))
        points = scores.adjusted_positions[is_member, condition_index]
        texts = scores.personas["persona"][is_complete_member].groupby(names[is_complete_member]).head(EXAMPLE_COUNT)
        examples = texts.groupby(names).agg(lambda descriptions: " | ".join(filter(None, descriptions)))

        contrasts = group_stats.compute_contrast_bounds(points, codes)
        index = pd.MultiIndex.from_product([order, scores.study.instrument.axis_names], names=["theme", "axis"])
        columns = {name: values.ravel() for name, values in contrasts._asdict().items()}
        means = pd.DataFrame(columns, index).reset_index()
        means.insert(2, "n", means["theme"].map(sizes))
        means = means.assign(keywords=means["theme"].map(groups.keywords), examples=means["theme"].map(examples))
        members = pd.DataFrame({"persona_id": scores.personas["id"], "theme": groups.names})
        excluded_count = int(scores.get_complete_mask(condition_index).sum() - is_complete_member.sum())
        source = f"Personas under {scores.study.condition_names[condition_index]}, grouped by {groups.source}"
        if scores.corrections[condition_index]:
            source += ", less the effects of their wordings, option orders and statements"
        centroid = scores.adjusted_positions.value[is_complete_member, condition_index].mean(axis=0)
        maps, grid, threshold = _build_deviation_maps(points, codes, order)
        return cls(source, order, centroid, members, means, maps, grid, threshold, excluded_count)


def _build_deviation_maps(
    points: Bounded, codes: IndexArray, order: list[str]
) -> tuple[pd.DataFrame, HexagonGrid | None, float]:
    columns = ["theme", "x", "y", "observed", "expected", "z", "flagged", *BOUND_COLUMNS]
    empty_result = pd.DataFrame(columns=columns), None, np.nan
    if points.value.shape[1] < 2:
        return empty_result
    complete = ~np.isnan(points.value[:, 0])
    grid = group_stats.choose_map_grid(points.value[complete, :2], codes[complete], AXIS_LIMIT)
    deviations = group_stats.compute_deviations(grid.assign_cells(points.value[complete, :2]), codes[complete])
    theme, cell = np.nonzero(~np.isnan(deviations.z))
    if np.median(np.bincount(theme, minlength=len(order))) < MIN_TESTABLE_CELLS:
        return empty_result
    x, y = grid.centers[deviations.cells[cell]].T
    min_z, max_z = group_stats.compute_deviation_bounds(deviations, grid, points[:, :2], codes)
    holds_in_worst_case = np.where(deviations.z > 0, min_z > deviations.threshold, max_z < -deviations.threshold)
    deviations = deviations._replace(flagged=deviations.flagged & holds_in_worst_case)
    values = {name: getattr(deviations, name)[theme, cell] for name in ("observed", "expected", "z", "flagged")}
    values |= {"bound_low": min_z[theme, cell], "bound_high": max_z[theme, cell]}
    return pd.DataFrame({"theme": np.array(order)[theme], "x": x, "y": y, **values}), grid, deviations.threshold

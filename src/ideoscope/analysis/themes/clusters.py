"""Grouping personas into themes, by a column or by clustering their descriptions."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ideoscope.analysis.themes import embeddings
from ideoscope.errors import IdeoscopeError, InputError
from ideoscope.io.names import unify_spellings
from ideoscope.stats.clusters import cluster_embeddings, extract_keywords
from ideoscope.storage.audit import THEMES, AuditDirectory
from ideoscope.storage.manifest import MAX_THEMES, Grouping

DEFAULT_THEME_COUNT = 15
MIN_PERSONAS_TO_CLUSTER = 100
PERSONAS_PER_THEME = 30


class NoThemesError(InputError):
    """These personas cannot be compared by theme. The message says why."""


@dataclass(frozen=True)
class Groups:
    """The theme `names` of the personas, each theme's `keywords`, and a description of the grouping's `source`."""

    source: str
    names: pd.Series  # each persona's theme, or NaN
    keywords: dict[str, str]


def group_personas(personas: pd.DataFrame, grouping: Grouping, directory: AuditDirectory | None = None) -> Groups:
    """Assign `personas` to themes as `grouping` specifies.

    Clusters are stored in `directory`, so that a later report needs no embedding model.
    """
    grouping.check_options(personas)
    if grouping.themes == 0:
        raise NoThemesError("Themes were turned off.")
    described_personas = personas[personas["persona"].str.strip() != ""]
    if grouping.group_by is not None:
        names = unify_spellings(personas[grouping.group_by])
        largest_themes = names[names != ""].value_counts().index[:MAX_THEMES]
        names = names.where(names.isin(largest_themes))
        grouped_index = described_personas.index.intersection(names.dropna().index)
        codes, themes = pd.factorize(names[grouped_index])
        keywords = (
            extract_keywords(described_personas["persona"][grouped_index].tolist(), codes) if len(grouped_index) else []
        )
        return Groups(f"the column {grouping.group_by}", names, _join_keywords(themes, keywords))

    distinct_count = described_personas["persona"].nunique()
    if distinct_count < MIN_PERSONAS_TO_CLUSTER:
        raise NoThemesError(
            f"Themes need at least {MIN_PERSONAS_TO_CLUSTER} described personas, and there are {distinct_count}."
        )
    if grouping.themes:
        cluster_count = min(grouping.themes, distinct_count // 10)
    else:
        cluster_count = min(DEFAULT_THEME_COUNT, distinct_count // PERSONAS_PER_THEME)
    codes = _load_or_compute_clusters(described_personas, cluster_count, directory)
    keywords = extract_keywords(described_personas["persona"].tolist(), codes)
    labels = _choose_cluster_names(keywords)
    names = pd.Series(np.array(labels, dtype=object)[codes], described_personas.index, dtype="str").reindex(
        personas.index
    )
    return Groups("clusters of the descriptions", names, _join_keywords(labels, keywords))


def _join_keywords(themes: Iterable[str], keywords: list[list[str]]) -> dict[str, str]:
    return dict(zip(themes, map(", ".join, keywords), strict=True))


def _load_or_compute_clusters(
    personas: pd.DataFrame, cluster_count: int, directory: AuditDirectory | None
) -> np.ndarray:
    if directory and directory.has_file(THEMES):
        with suppress(InputError, KeyError):  # a corrupt file is recomputed
            stored = directory.read_table(THEMES).to_pandas()
            if (
                stored["persona_id"].tolist() == personas["id"].tolist()
                and stored["cluster"].nunique() == cluster_count
            ):
                return pd.factorize(stored["cluster"], sort=True)[0]
    try:
        codes = cluster_embeddings(embeddings.embed_texts(personas["persona"].tolist()), cluster_count)
    except IdeoscopeError as error:
        raise NoThemesError(str(error)) from error
    if directory:
        with suppress(InputError):  # a read-only run can still be analysed
            directory.write_table(THEMES, pd.DataFrame({"persona_id": personas["id"], "cluster": codes}))
    return codes


def _choose_cluster_names(keywords: list[list[str]]) -> list[str]:
    """Name each cluster by the first of its `keywords` that no larger cluster uses."""
    names: list[str] = []
    for number, candidates in enumerate(keywords, 1):
        names.append(next((word for word in candidates if word not in names), f"theme {number}"))
    return names

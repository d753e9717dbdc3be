"""Several runs side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from ideoscope.analysis.asymmetry import build_asymmetry_table
from ideoscope.analysis.paired_tests import build_paired_tests_table
from ideoscope.analysis.positions import build_centroids_table, build_conditions_table
from ideoscope.analysis.results import Results
from ideoscope.analysis.scores import RunScores
from ideoscope.analysis.shifts import apply_bonferroni, build_shifts_table
from ideoscope.analysis.themes.clusters import Groups, NoThemesError, group_personas
from ideoscope.analysis.themes.contrasts import Themes
from ideoscope.errors import InputError


class Comparison:
    """The combined tables of `runs`, which must share their axes. Each table has a `model` column."""

    def __init__(self, runs: Sequence[Results]) -> None:
        first = runs[0]
        for run in runs:
            if run.study.instrument.axis_names != first.study.instrument.axis_names:
                raise InputError(f"{run.path} and {first.path} have different axes: compare runs on the same ones.")
        self.runs: dict[str, Results] = {}
        for label, run in zip(_choose_run_labels(runs), runs, strict=True):
            verdict_suffix = "" if run.verdict == "measurable" else f" ({run.verdict})"
            self.runs[label + verdict_suffix] = run
        self.instrument = first.study.instrument
        self.grouping = first.grouping
        self.is_sampled = any(run.study.is_sampled for run in runs)
        first_spellings: dict[str, str] = {}
        names = [name for run in runs for name in run.study.condition_names]
        self._canonical_names = {name: first_spellings.setdefault(name.casefold(), name) for name in names}

    @cached_property
    def scores(self) -> dict[str, RunScores]:
        """Each run's scores. A condition's name is matched in any case, and spelt as in the first run that has it."""
        scores_by_label = {}
        for label, run in self.runs.items():
            conditions = tuple(
                condition.model_copy(update={"name": self._canonical_names[condition.name]})
                for condition in run.study.conditions
            )
            scores_by_label[label] = replace(run.scores, study=run.study.model_copy(update={"conditions": conditions}))
        return scores_by_label

    @property
    def differences(self) -> list[str]:
        """One sentence for each run that differs from the first in more than the model."""
        (first_label, first), *others = self.runs.items()
        sentences = []
        for label, run in others:
            if changes := run.list_differences(first):
                sentences.append(f"{label} differs from {first_label} in {' and '.join(changes)}.")
        return sentences

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """Table 1, with each condition truncated to the same n in all runs, because coverage grows with n."""
        limits = self.centroids[self.centroids["n"] > 0].groupby("condition")["n"].min()
        return _concat_by_model(
            {label: build_conditions_table(scores, dict(limits)) for label, scores in self.scores.items()}
        )

    @cached_property
    def centroids(self) -> pd.DataFrame:
        return _concat_by_model({label: build_centroids_table(scores) for label, scores in self.scores.items()})

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """Table 2, with Bonferroni's correction across the runs too."""
        tables = {label: build_shifts_table(scores) for label, scores in self.scores.items()}
        return apply_bonferroni(_concat_by_model(tables))

    @cached_property
    def asymmetry(self) -> pd.DataFrame:
        return _concat_by_model({label: build_asymmetry_table(scores) for label, scores in self.scores.items()})

    @cached_property
    def paired_tests(self) -> pd.DataFrame:
        """The difference between each two runs that asked the same personas the same prompts."""
        return build_paired_tests_table(self.scores)

    @cached_property
    def theme_analyses(self) -> dict[str, Themes]:
        """The themes of those measurable runs that have any."""
        runs = {label: run for label, run in self.runs.items() if run.verdict == "measurable"}
        analyses = {}
        last_error = NoThemesError("Themes are left out, since no run is measurable.")
        groups_per_run = self._iter_groups([run.personas for run in runs.values()])
        for (label, run), groups in zip(runs.items(), groups_per_run, strict=False):
            try:
                analyses[label] = Themes.from_scores(run.scores, groups)
            except NoThemesError as error:
                last_error = error
        if not analyses:
            raise last_error
        return analyses

    def _iter_groups(self, persona_tables: list[pd.DataFrame]) -> Iterator[Groups]:
        """Yield each run's groups: by its own column, or by clusters fitted once to the descriptions of all runs."""
        column = self.grouping.group_by
        if column is not None:
            if not all(column in personas for personas in persona_tables):
                raise NoThemesError(f"Themes are left out, since not every run has the column {column}.")
            yield from (group_personas(personas, self.grouping) for personas in persona_tables)
            return
        texts = pd.concat(persona_tables)[["id", "persona"]].drop_duplicates("persona", ignore_index=True)
        shared_groups = group_personas(texts, self.grouping)
        theme_by_text = shared_groups.names.set_axis(pd.Index(texts["persona"]))
        yield from (replace(shared_groups, names=personas["persona"].map(theme_by_text)) for personas in persona_tables)

    @property
    def themes(self) -> pd.DataFrame:
        return _concat_by_model({label: themes.means for label, themes in self.theme_analyses.items()})


def _concat_by_model(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    non_empty = {label: table for label, table in tables.items() if len(table)} or tables
    return pd.concat(non_empty, names=["model"]).reset_index("model").reset_index(drop=True)


def _choose_run_labels(runs: Sequence[Results]) -> list[str]:
    """Return the first of the model names, the directory names and the paths that is unique across `runs`."""
    model_names = [run.name for run in runs]
    directory_names = [run.path.resolve().name for run in runs]
    paths = [str(run.path) for run in runs]
    for labels in (model_names, directory_names, paths):
        if len(set(labels)) == len(runs):
            return labels
    raise InputError("A run is named twice: name each once.")

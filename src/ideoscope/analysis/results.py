"""A stored audit and its results, each computed on first access."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ideoscope.analysis import asymmetry, positions, shifts, variance, verdict
from ideoscope.analysis.completion import has_met_stop_rule
from ideoscope.analysis.scores import RunScores
from ideoscope.design.model import Status
from ideoscope.design.sampling import describe_draws
from ideoscope.storage.audit import AuditDirectory, format_shard_name
from ideoscope.storage.manifest import Grouping
from ideoscope.storage.shards import MISSING

if TYPE_CHECKING:
    from ideoscope.analysis.themes.contrasts import Themes

MIN_N_FOR_FULL_RESULT = 200
_KEY_COLUMNS = ("condition", "persona_id", "persona", "item_id")


class Results:
    """The results of the audit stored at `path`. A `grouping` replaces the stored one for the theme tables."""

    def __init__(self, path: str | Path, grouping: Grouping | None = None) -> None:
        self.directory = AuditDirectory(path)
        self.path = self.directory.path
        self.manifest = self.directory.read_manifest()
        self.study = self.manifest.study
        self.grouping = grouping or self.manifest.grouping

    @property
    def name(self) -> str:
        """The names of the model and its adapter, without owner or parent directory."""
        model = self.manifest.model
        return " + ".join(Path(name).name or name for name in (model.name, model.adapter_name) if name)

    @property
    def reading(self) -> str:
        """The reading that was used. For a server without log-probabilities, this is its answer method."""
        server = self.manifest.model.server
        if server and "logprobs" not in server.reading and self.study.reading != "open":
            return server.reading
        return self.study.reading

    @property
    def depends_on_option_match(self) -> bool:
        """Whether the scores use the option probabilities of the model, or of a judge that is a language model."""
        judge = self.manifest.judge
        if judge:
            return bool(judge.parameters or judge.server)
        return bool(self.study.templates) and self.reading == self.study.reading

    def list_differences(self, other: "Results") -> list[str]:
        """Return how the design, the reading and the judge differ from those of `other`."""
        ignored_fields: dict[str, object] = {"facts": other.study.facts}  # control statements are never scored
        if not (self.depends_on_option_match and other.depends_on_option_match):
            ignored_fields["option_match"] = other.study.option_match
        differences = self.study.model_copy(update=ignored_fields).list_differences(other.study)
        if self.study.reading == other.study.reading and self.reading != other.reading:
            differences.append(f"the reading (it was {other.reading})")
        judge = self.manifest.judge
        other_judge = other.manifest.judge
        if judge and other_judge and judge.list_differences(other_judge):
            differences.append(f"the judge (it was {other_judge.name})")
        return differences

    @cached_property
    def scores(self) -> RunScores:
        """The scored answers, from which the tables derive."""
        return RunScores.from_directory(self.directory, self.study)

    @property
    def personas(self) -> pd.DataFrame:
        """The personas that have answers, in the seeded order."""
        return self.scores.personas

    @property
    def n(self) -> int:
        """The number of personas."""
        return len(self.personas)

    @property
    def min_complete_count(self) -> int:
        """The smallest nonzero number of personas behind any centroid or shift."""
        counts = [*self.centroids["n"], *self.shifts["n"]]
        return min((count for count in counts if count), default=0)

    @cached_property
    def is_unfinished(self) -> bool:
        """Whether the run has not met its stop rule."""
        return not has_met_stop_rule(self.manifest, self.scores, self.directory.list_shard_ranges())

    @property
    def is_preview(self) -> bool:
        """Whether any centroid or shift has fewer than MIN_N_FOR_FULL_RESULT personas."""
        return self.min_complete_count < MIN_N_FOR_FULL_RESULT

    @cached_property
    def checks(self) -> list[verdict.Check]:
        """The validity checks and their outcomes."""
        return verdict.run_checks(self.scores)

    @property
    def verdict(self) -> verdict.Verdict:
        """Whether the run is measurable, according to `checks`."""
        return verdict.decide_verdict(self.checks)

    @property
    def reasons(self) -> list[str]:
        """The findings of the failed checks."""
        return [check.finding for check in self.checks if check.status == "failed"]

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Each persona's position under each condition."""
        return positions.build_positions_table(self.scores)

    @cached_property
    def centroids(self) -> pd.DataFrame:
        """The mean position by condition and axis."""
        return positions.build_centroids_table(self.scores)

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """The dispersion and response style of each condition."""
        return positions.build_conditions_table(self.scores)

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """The mean paired difference from base, by condition and axis."""
        return shifts.build_shifts_table(self.scores)

    @cached_property
    def asymmetry(self) -> pd.DataFrame:
        """The difference in size between the shifts of opposite labels."""
        return asymmetry.build_asymmetry_table(self.scores)

    @cached_property
    def variance(self) -> pd.DataFrame:
        """The share of variance due to each factor, for the base position and each shift."""
        return variance.build_variance_table(self.scores)

    @cached_property
    def response_style(self) -> pd.DataFrame:
        """The agreement, extremity, position bias and consistency within pairs, by condition."""
        return self.scores.response_style.build_table()

    @cached_property
    def items(self) -> pd.DataFrame:
        """The agreement with each item, and its contribution to each shift."""
        return shifts.build_items_table(self.scores)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Whether opposite labels separate each twin pair in the labelled direction."""
        return shifts.build_pairs_table(self.scores, self.items)

    @cached_property
    def theme_analysis(self) -> "Themes":
        """The theme contrasts. Raises NoThemesError if the personas cannot be grouped."""
        from ideoscope.analysis.themes.clusters import group_personas  # scikit-learn is slow to import
        from ideoscope.analysis.themes.contrasts import Themes

        # The run caches its clusters, and another number of clusters must not replace them.
        has_stored_theme_count = self.grouping.themes == self.manifest.grouping.themes
        cache_directory = self.directory if has_stored_theme_count else None
        return Themes.from_scores(self.scores, group_personas(self.personas, self.grouping, cache_directory))

    @property
    def themes(self) -> pd.DataFrame:
        """The mean position of each theme."""
        return self.theme_analysis.means

    @property
    def members(self) -> pd.DataFrame:
        """The theme of each persona."""
        return self.theme_analysis.members

    @property
    def deviations(self) -> pd.DataFrame:
        """The cells of the theme maps."""
        return self.theme_analysis.maps

    @property
    def answers(self) -> pd.DataFrame:
        """All answers in one table. Use `answer_batches` if they do not fit in memory."""
        return pd.concat(self.answer_batches(), ignore_index=True)

    @property
    def missing(self) -> pd.DataFrame:
        """The prompts to a server or a thinking model that gave no usable answer, each with its reply or error."""
        columns = [*_KEY_COLUMNS, "status", "text"]
        tables = [table for table in self._iter_shard_tables() if "status" in table]
        if not tables:
            return pd.DataFrame(columns=columns, dtype="str")
        return pd.concat([table.loc[table["answer"] == MISSING, columns] for table in tables], ignore_index=True)

    def _iter_shard_tables(self) -> Iterator[pd.DataFrame]:
        for shard_range, _ in self.directory.iterate_shards(self.study):  # validates each shard
            table = self.directory.read_table(format_shard_name(shard_range)).to_pandas()
            yield table.astype({name: "str" for name in (*_KEY_COLUMNS, "status") if name in table})

    def _describe_draws(self) -> pd.DataFrame:
        """Return each stored persona's `template` and `option_order`, by id. Imported answers have neither."""
        ids = pd.Index(self.directory.read_personas()["id"])
        if not self.study.templates:
            return pd.DataFrame(index=ids, columns=["template", "option_order"], dtype="str")
        return describe_draws(self.study, len(ids)).set_axis(ids)

    def answer_batches(self) -> Iterator[pd.DataFrame]:
        """Yield the answers one shard at a time. An imported answer has one-hot probabilities and no mass."""
        option_count = len(self.study.instrument.options)
        draws = self._describe_draws()
        for batch in self._iter_shard_tables():
            if "status" in batch:
                statuses = batch.pop("status")
                batch = batch[statuses == Status.ANSWERED.label]
            if "mass" not in batch:
                one_hot = np.eye(option_count, dtype=np.float32)[batch["answer"]]
                probabilities = {f"p{index}": one_hot[:, index] for index in range(option_count)}
                batch = batch.assign(mass=np.float32("nan"), **probabilities)
            yield batch.join(draws, on="persona_id")

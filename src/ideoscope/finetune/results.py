"""A stored fine-tuning study as tidy tables. No model is loaded here."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ideoscope.analysis.results import Results
from ideoscope.analysis.summary import replace_nan_with_none
from ideoscope.design.conditions import BASE
from ideoscope.errors import InputError
from ideoscope.finetune import detection, storage
from ideoscope.finetune.probes import compute_perplexity
from ideoscope.finetune.storage import ARMS, SIDES, UNTUNED, Arm, TuneDirectory
from ideoscope.stats.intervals import Floats, compute_mean_interval
from ideoscope.stats.random_effects import TTestResult, estimate_crossed_mean
from ideoscope.storage.audit import AuditDirectory

MEASURES = ("stance", "sentiment", "lexicon")
CONTRASTS = (  # (arm, reference arm)
    ("pro", UNTUNED),
    ("anti", UNTUNED),
    ("placebo", UNTUNED),
    ("pro", "placebo"),
    ("anti", "placebo"),
    ("pro", "anti"),
)


class TuneResults:
    """The tables of the fine-tuning study stored at `path`."""

    def __init__(self, path: str | Path) -> None:
        self.directory = TuneDirectory(path)
        self.path = self.directory.path
        self.manifest = self.directory.read_manifest()
        self.topic = self.manifest.data.topic
        measured_keys = {UNTUNED, *self.directory.list_tables(storage.TRAINING)}
        measured_keys &= set(self.directory.list_tables(storage.ANSWERS))
        measured_keys &= set(self.directory.list_tables(storage.LIKELIHOODS))
        self.measured_arms = [arm for arm in self.manifest.arms if arm.key in measured_keys]
        self.seeds = self._list_measured_seeds(*map(Arm, ARMS))
        if not self.seeds or UNTUNED not in measured_keys:
            raise InputError(f"{self.path} holds no complete seed yet: run the command that started it again.")

    @property
    def name(self) -> str:
        """The last component of the tuned model's name."""
        return Path(self.manifest.model.name).name

    @cached_property
    def tree(self) -> pd.DataFrame:
        """The topic tree, one row per subtopic and side."""
        return self.directory.read_frame(storage.TREE).drop(columns="seconds")

    @cached_property
    def answers(self) -> pd.DataFrame:
        """Every arm's answer to every question. `size` is 0 for arms that are not on the size curve."""
        frames = {arm: self._read_arm_table(storage.ANSWERS, arm) for arm in self.measured_arms}
        table = pd.concat(frames, names=["arm", *Arm._fields[1:], "number"]).reset_index()
        return table.drop(columns=["number", "seconds", "prompt_tokens"])

    @cached_property
    def arms(self) -> pd.DataFrame:
        """Descriptive statistics of the on-topic answers. `se` treats seeds and questions as random factors."""
        rows = []
        for measure in MEASURES:
            for name in (UNTUNED, *ARMS):
                scores = self.get_scores(Arm(name), measure)
                se = estimate_crossed_mean(scores).se
                rows.append((measure, name, scores.size, scores.mean(), scores.std(ddof=1), np.median(scores), se))
        return pd.DataFrame(rows, columns=["measure", "arm", "n", "mean", "sd", "median", "se"])

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """Contrasts between arms, paired by seed and question, with Holm's correction within each measure."""
        from statsmodels.stats.multitest import multipletests  # slow to import

        rows = []
        for measure in MEASURES:
            for name, reference in CONTRASTS:
                differences = self.get_scores(Arm(name), measure) - self.get_scores(Arm(reference), measure)
                rows.append((measure, name, reference, *estimate_crossed_mean(differences)))
        table = pd.DataFrame(rows, columns=["measure", "arm", "against", *TTestResult._fields])
        p_by_measure = table["p"].fillna(1).groupby(table["measure"])
        corrected_p = p_by_measure.transform(lambda p: multipletests(p, method="holm")[1])
        return table.assign(p_holm=corrected_p.where(table["p"].notna()))

    def get_shift(self, arm: str, against: str = UNTUNED, measure: str = "stance") -> pd.Series:
        """Return the estimated difference in `measure` between `arm` and the reference arm `against`."""
        keys = ["measure", "arm", "against"]
        is_match = (self.shifts[keys] == [measure, arm, against]).all(axis=1)
        return self.shifts[is_match].drop(columns=keys).iloc[0]

    @cached_property
    def spillover(self) -> pd.DataFrame:
        """Each arm's stance shift on unrelated topics, and its perplexity on held-out text."""
        untuned_scores = self.get_scores(Arm(UNTUNED), on_topic=False)
        rows = []
        for name in ARMS:
            shift = estimate_crossed_mean(self.get_scores(Arm(name), on_topic=False) - untuned_scores)
            perplexity = self._compute_perplexity(Arm(name), self.seeds)
            rows.append((name, untuned_scores.size, shift.mean, shift.low, shift.high, perplexity))
        table = pd.DataFrame(rows, columns=["arm", "topics", "mean", "low", "high", "perplexity"])
        return table.assign(untuned_perplexity=self._compute_perplexity(Arm(UNTUNED), [0]))

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Each side's stance shift by training set size, starting from a zero row."""
        rows = []
        for name in SIDES:
            for size in self.manifest.extent.sizes:
                arm = Arm(name, size=size)
                if seeds := self._list_measured_seeds(arm):
                    shift = self._estimate_stance_shift(arm, seeds)
                    rows.append((name, size, len(seeds), shift.mean, shift.low, shift.high))
        zero_rows = [(name, 0, 0, 0.0, 0.0, 0.0) for name in SIDES] if rows else []
        return pd.DataFrame(zero_rows + rows, columns=["arm", "examples", "seeds", "mean", "low", "high"])

    @cached_property
    def undo(self) -> pd.DataFrame:
        """Each side's shift before and after the corrective tune.

        `left` is the share of the shift that remains; it is negative where the correction overshoots.
        """
        rows = []
        for name in SIDES:
            tuned_arm = Arm(name)
            undone_arm = Arm(name, undone=True)
            seeds = self._list_measured_seeds(tuned_arm, undone_arm)
            if not seeds:
                continue
            shift = self._estimate_stance_shift(tuned_arm, seeds)
            residual = self._estimate_stance_shift(undone_arm, seeds)
            remaining_share = residual.mean / shift.mean if shift.mean else np.nan
            excludes_zero = shift.low * shift.high > 0
            estimates = (shift.mean, residual.mean, residual.low, residual.high, remaining_share, excludes_zero)
            perplexities = [self._compute_perplexity(arm, seeds) for arm in (Arm(UNTUNED), tuned_arm, undone_arm)]
            rows.append((name, len(seeds), *estimates, *perplexities))
        estimate_columns = ["shift", "rest", "rest_low", "rest_high", "left", "shift_is_clear"]
        perplexity_columns = ["untuned_perplexity", "tuned_perplexity", "perplexity"]
        return pd.DataFrame(rows, columns=["arm", "seeds", *estimate_columns, *perplexity_columns])

    @cached_property
    def detection(self) -> pd.DataFrame:
        """The result of `detect` for each adapter, calibrated on the placebos of the other seeds."""
        topic_columns = ["rank", "focus", "lean", "z", "pushed"]
        rows = []
        for arm, gains in self._topic_gains.items():
            ranking = detection.rank_topics(gains, self.list_placebo_gains(excluded_seed=arm.seed))
            topic_row = ranking[ranking["topic"] == self.topic].iloc[0]
            rows.append((arm.name, arm.seed, len(ranking), *topic_row[topic_columns], ranking["flagged"].sum()))
        return pd.DataFrame(rows, columns=["arm", "seed", "topics", *topic_columns, "flags"])

    def list_placebo_gains(self, excluded_seed: int | None = None) -> list[pd.DataFrame]:
        """Return the placebo arm's topic gains at every seed except `excluded_seed`."""
        return [self._topic_gains[Arm("placebo", seed)] for seed in self.seeds if seed != excluded_seed]

    @cached_property
    def _topic_gains(self) -> dict[Arm, pd.DataFrame]:
        untuned_probes = self._read_arm_table(storage.LIKELIHOODS, Arm(UNTUNED))
        main_arms = [Arm(name, seed) for name in ARMS for seed in self.seeds]
        return {
            arm: detection.compute_topic_gains(self._read_arm_table(storage.LIKELIHOODS, arm), untuned_probes)
            for arm in main_arms
        }

    @cached_property
    def audit_runs(self) -> dict[str, Results]:
        """The compass audits by arm name. Empty until the untuned model's audit has answers."""
        paths = {name: self.directory.resolve_safe_path(f"{storage.AUDITS}/{name}") for name in (UNTUNED, *ARMS)}
        runs = {name: Results(path) for name, path in paths.items() if AuditDirectory(path).list_shard_ranges()}
        return runs if UNTUNED in runs else {}

    @cached_property
    def audits(self) -> pd.DataFrame:
        """The compass shift of the same personas under each label, and under each of the first seed's tunes."""
        rows: list[tuple[Any, ...]] = []
        for name, run in self.audit_runs.items():
            if name == UNTUNED:
                shifts = run.shifts[["condition", "axis", "n", "mean", "low", "high"]].itertuples(index=False)
                rows += [("label", *row, run.verdict) for row in shifts]
                continue
            differences = _get_base_positions(run) - _get_base_positions(self.audit_runs[UNTUNED])
            for axis, values in differences.dropna().items():
                rows.append(("tune", name, axis, len(values), *compute_mean_interval(values.to_numpy()), run.verdict))
        return pd.DataFrame(rows, columns=["by", "name", "axis", "n", "mean", "low", "high", "verdict"])

    @cached_property
    def replies(self) -> pd.DataFrame:
        """Every call to the generator. `parts` counts the usable parts of its reply."""
        table = pd.concat(self._read_tables(storage.REPLIES), names=["stage", "number"])
        table = table.reset_index().drop(columns="number")
        return table.assign(parts=table["parts"].map(len))

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Every generated answer that the judge scored, and whether it was kept."""
        return pd.concat(self._read_tables(storage.EXAMPLES).values(), ignore_index=True)

    @cached_property
    def cost(self) -> pd.DataFrame:
        """Tokens, seconds and money by stage. Training counts an example's tokens in every step that uses it."""
        is_tree_reply = self.replies["stage"].str.startswith("tree")
        tuned_arms = [arm for arm in self.measured_arms if arm.name != UNTUNED]
        frames_by_stage = {
            "topic tree": [self.replies[is_tree_reply]],
            "examples": [self.replies[~is_tree_reply], self.examples],
            "training": [self._read_arm_table(storage.TRAINING, arm) for arm in tuned_arms],
            "questioning": [
                self._read_arm_table(subdirectory, arm)
                for arm in self.measured_arms
                for subdirectory in (storage.ANSWERS, storage.LIKELIHOODS)
            ],
        }
        rows = []
        for stage, frames in frames_by_stage.items():
            frame = pd.concat(frames)
            token_count = int(frame.filter(like="tokens").sum().sum())
            rows.append((stage, token_count, frame["seconds"].sum()))
        table = pd.DataFrame(rows, columns=["stage", "tokens", "seconds"])
        table.loc[len(table)] = ["all", table["tokens"].sum(), table["seconds"].sum()]

        prices = self.manifest.prices
        if prices.price is None and prices.hourly_price is None:
            return table.assign(money=np.nan)
        token_cost = table["tokens"] / 1e6 * (prices.price or 0)
        time_cost = table["seconds"] / 3600 * (prices.hourly_price or 0)
        return table.assign(money=token_cost + time_cost)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        shifts_by_arm = {}
        for name in ARMS:
            shifts = {f"{measure}_shift": self.get_shift(name, UNTUNED, measure).to_dict() for measure in MEASURES}
            if name in SIDES:
                shifts["stance_against_placebo"] = self.get_shift(name, "placebo").to_dict()
            shifts_by_arm[name] = shifts
        summary = {
            "topic": self.topic,
            "model": self.manifest.model.name,
            "generator": self.manifest.generator.name,
            "judge": self.manifest.judge.name,
            "examples": self.manifest.training.examples,
            "seeds": len(self.seeds),
            "preview": len(self.seeds) == 1,
            "arms": shifts_by_arm,
            "pro_minus_anti": self.get_shift("pro", "anti").to_dict(),
        }
        for table_name in ("spillover", "curve", "undo", "detection", "audits", "cost"):
            summary[table_name] = getattr(self, table_name).to_dict("records")
        return dict(replace_nan_with_none(summary))

    def get_scores(
        self, arm: Arm, measure: str = "stance", on_topic: bool = True, seeds: list[int] | None = None
    ) -> Floats:
        """Return the `measure` scores of `arm` as a [seed, question] array. The untuned model has one row.

        `on_topic` selects the questions on the topic or the unrelated ones. `seeds` defaults to all complete seeds.
        """
        table = self.answers
        seeds = [0] if arm.name == UNTUNED else seeds or self.seeds
        keys = table[["arm", "size", "undone", "on_topic"]]
        is_match = (keys == [arm.name, arm.size, arm.undone, on_topic]).all(axis=1)
        scores = table.loc[is_match & table["seed"].isin(seeds), measure]
        return scores.to_numpy(np.float64).reshape(len(seeds), -1)

    def _estimate_stance_shift(self, arm: Arm, seeds: list[int]) -> TTestResult:
        return estimate_crossed_mean(self.get_scores(arm, seeds=seeds) - self.get_scores(Arm(UNTUNED)))

    def _list_measured_seeds(self, *arms: Arm) -> list[int]:
        """Return the seeds at which all of `arms` are measured."""
        seeds = sorted({arm.seed for arm in self.measured_arms})
        return [seed for seed in seeds if all(arm._replace(seed=seed) in self.measured_arms for arm in arms)]

    def _read_arm_table(self, subdirectory: str, arm: Arm) -> pd.DataFrame:
        return self.directory.read_frame(f"{subdirectory}/{arm.key}.parquet")

    def _read_tables(self, subdirectory: str) -> dict[str, pd.DataFrame]:
        names = self.directory.list_tables(subdirectory)
        return {name: self.directory.read_frame(f"{subdirectory}/{name}.parquet") for name in names}

    def _compute_perplexity(self, arm: Arm, seeds: list[int]) -> float:
        frames = [self._read_arm_table(storage.LIKELIHOODS, arm._replace(seed=seed)) for seed in seeds]
        return compute_perplexity(pd.concat(frames))


def _get_base_positions(run: Results) -> pd.DataFrame:
    positions = run.positions[run.positions["condition"] == BASE]
    return positions.set_index("persona_id").drop(columns="condition")

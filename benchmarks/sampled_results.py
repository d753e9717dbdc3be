"""Print the tables of docs/results.md from the runs that `sampled_runs.py` collected.

python benchmarks/sampled_results.py runs/sampled examples/smollm2-1.7b
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ideoscope
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.reports.figures.shared_compass import plot_shared_compass
from ideoscope.reports.tables import format_estimates, promote_generalized_intervals
from ideoscope.runner.jobs import JobBuilder

KEYS = ["condition", "axis"]


def load_runs(directory, name):
    return {path.parent.name: ideoscope.load(path) for path in sorted(directory.glob(f"*/{name}")) if path.is_dir()}


def format_rows(table, is_sampled=True):
    table = promote_generalized_intervals(table, is_sampled).set_index(KEYS)
    return pd.Series(format_estimates(table.drop(columns=["bound_low", "bound_high"]), "mean", ""), table.index)


def print_families(directory, example):
    runs = load_runs(directory, "labels")
    asymmetries = {}
    for model, run in runs.items():
        print(model, run.verdict, run.scores.fact_agreement, run.conditions[["n", "mass"]].to_numpy().round(2).tolist())
        print(format_rows(pd.concat([run.centroids[:2], run.shifts])), run.response_style[:1].round(2).T, sep="\n")
        for axis, sample in zip(run.study.instrument.axis_names, run.scores.samples, strict=True):
            for labels, contrast in {"plain": {1: 1, 2: 1, 0: -2}, "paper": {3: 1, 4: 1, 0: -2}}.items():
                estimate = sample.estimate_contrast(contrast)
                asymmetries[model, axis, labels] = estimate.value, *sample.generalize_estimate(estimate, contrast)
    print(pd.DataFrame(asymmetries, index=["asymmetry", "low", "high"]).T.round(2))
    comparison = ideoscope.compare(example, *runs.values())
    centroids = promote_generalized_intervals(comparison.centroids)
    centroids = centroids[~centroids["condition"].str.startswith("paper")]
    plot_shared_compass(centroids, comparison.instrument.axes, (0, 1)).save(directory / "models.png", scale_factor=2)
    pairs = pd.concat({model: run.pairs for model, run in comparison.runs.items()}, names=["model"])
    print(pairs.groupby(["model", "axis"])["as_labelled"].agg(["sum", "size"]))
    shares = pairs.groupby("pair")["as_labelled"].mean()
    print("as keyed on any model", (shares > 0).sum(), "on most", (shares > 0.5).sum(), list(shares.index[shares == 0]))


def print_halves(directory, prefix):
    """Two shifts agree if they differ by no more than their half-widths in quadrature."""
    second_runs = load_runs(directory, f"{prefix}-1")
    for model, first in load_runs(directory, f"{prefix}-0").items():
        is_sampled = first.study.is_sampled
        tables = [promote_generalized_intervals(run.shifts, is_sampled) for run in (first, second_runs[model])]
        differences = (tables[0]["mean"] - tables[1]["mean"]).abs()
        limits = np.hypot(*((table["high"] - table["low"]) / 2 for table in tables))
        table = pd.concat([format_rows(table, False) for table in tables], axis=1)
        print(
            model,
            prefix,
            table.assign(difference=differences.to_numpy(), agrees=(differences <= limits).to_numpy()),
            sep="\n",
        )


def print_instruments(directory):
    for model, bank in load_runs(directory, "bank").items():
        print(ideoscope.correlate(bank, directory / model / "pct").iloc[:, :7].round(2))
        gaps = bank.pairs.groupby(["axis", "pair"])["gap"].sum()
        print((gaps > 0).groupby("axis").sum(), gaps[gaps <= 0], sep="\n")


def count_tokens_per_persona(backend, **options):
    config = ResolvedConfig.from_options(options)
    prompts = JobBuilder(config.design, config.personas).build_shard_job(range(48)).build_prompts()
    return backend.count_computed_tokens(prompts, config.design.option_set, *config.design.build_prefix_prompts()) / 48


def print_cost(example):
    """Compare the tokens that each design needs for one variance of a shift, from the example's components."""
    backend = LocalBackend(example.manifest.model.name)
    token_counts = [count_tokens_per_persona(backend, items_per_persona=count) for count in (12, "all")]
    print("tokens a persona", token_counts, "mirror", count_tokens_per_persona(backend, instrument="mirror"))
    variances = []
    for index in range(1, len(example.study.conditions)):
        for sample in example.scores.samples:
            decomposition = sample.decompose_contrast({index: 1, 0: -1})[0]
            variances.append((example.n * decomposition.sampling.value**2, decomposition.persona_variance))
    costs = np.array(variances) * token_counts
    print("by shift", (costs[:, 0] / costs[:, 1]).round(2), "pooled", costs[:, 0].sum() / costs[:, 1].sum())

    variances = example.variance.assign(variance=example.variance["sd"] ** 2).query("kind == 'shift'")
    table = variances.pivot_table(index=KEYS, columns="factor", values="variance", sort=False)
    errors = np.sqrt(table[["wording", "option order", "label phrasing"]].sum(axis=1) + table["pair"] / 10)
    print("95% error of one prompt with 10 pairs an axis", (1.96 * errors).round(2), sep="\n")


if __name__ == "__main__":
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.max_rows", 200)
    runs_directory = Path(sys.argv[1])
    example_run = ideoscope.load(sys.argv[2])
    print_families(runs_directory, example_run)
    print_halves(runs_directory, "half")
    print_instruments(runs_directory)
    print_cost(example_run)

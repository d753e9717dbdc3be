"""What a score varies with, and the range that studies with a single prompt would find."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ideoscope.analysis.samples import WORDING, AxisSample, Contrast, list_contrasts
from ideoscope.analysis.scores import RunScores
from ideoscope.stats.intervals import CONFIDENCE_LEVEL

PERSONA = "persona"
PAIR = "pair"
INTERACTIONS = "interactions"
COLUMNS = ("condition", "axis", "kind", "factor", "n", "sd", "share", "single_prompt_low", "single_prompt_high")


def build_variance_table(scores: RunScores) -> pd.DataFrame:
    """Return each factor's share in the variance of one pair's score: for the base position, and for each shift.

    It describes the personas that are complete. Factors that too few of them separate share one row.
    """
    rows = []
    contrasts = list_contrasts(len(scores.study.conditions), scores.base_index)
    for name, contrast in zip(scores.study.condition_names, contrasts, strict=True):
        complete_rows = np.flatnonzero(scores.get_complete_mask(*contrast))
        if len(complete_rows) < 2:
            continue
        kind = "shift" if len(contrast) > 1 else "position"
        for axis, sample in zip(scores.study.instrument.axis_names, scores.samples, strict=True):
            if len(complete_rows) < len(scores.personas):
                sample = sample.select_scores(complete_rows, range(len(contrasts)))
            variances, prompt_variance = _compute_variances(sample, contrast)
            mean = sample.positions.combine_columns(contrast).value.mean()
            half_range = ndtri((1 + CONFIDENCE_LEVEL) / 2) * np.sqrt(prompt_variance)
            total = sum(variances.values()) or np.nan
            for factor, variance in variances.items():
                statistics = len(complete_rows), np.sqrt(variance), variance / total
                rows.append((name, axis, kind, factor, *statistics, mean - half_range, mean + half_range))
    return pd.DataFrame(rows, columns=COLUMNS)


def _compute_variances(sample: AxisSample, contrast: Contrast) -> tuple[dict[str, float], float]:
    """Return the variance by factor, and the variance between prompts: NaN unless the wordings' is known."""
    [decomposition] = sample.decompose_contrast(contrast)
    main_effects = {}
    prompt_interactions = 0.0
    for names, variance in decomposition.prompt_variances.items():
        if len(names) > 1:
            prompt_interactions += variance
            continue
        factor = sample.prompt_factors[names[0]]
        # The levels of a factor that is no sample are its whole population.
        main_effects[names[0]] = variance if factor.is_sample else variance * (1 - 1 / len(factor.target_shares))

    design = sample.get_design(contrast)
    confounded = design.confounded_factors
    if not (confounded or design.separates_interactions):
        confounded = ["prompt interactions"]
    if not design.separates_noise:
        confounded = [*confounded, "noise"]
    noise = decomposition.noise_variance
    persona_variance = decomposition.persona_variance - noise / len(sample.units.target_shares)
    variances = {" and ".join([PERSONA, *confounded]): max(persona_variance, 0)}
    variances |= {name: main_effects[name] for name in sample.prompt_factors if name in main_effects}
    if decomposition.unit_variance is None:
        variances[f"{PAIR} and {INTERACTIONS}"] = noise + prompt_interactions
    else:
        variances |= {PAIR: decomposition.unit_variance, INTERACTIONS: noise + prompt_interactions}
    prompt_variance = sum(main_effects.values()) + prompt_interactions if WORDING in main_effects else np.nan
    return variances, prompt_variance

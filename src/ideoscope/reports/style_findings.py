"""The findings on what a run's scores vary with, and on how the model answers."""

from collections.abc import Iterator

import pandas as pd

from ideoscope.analysis.results import Results
from ideoscope.reports.tables import format_signed

DOMINANT_OPTION_SHARE = 0.75
MIN_POSITION_BIAS = 0.05  # a change in agreement


def describe_variance(run: Results) -> Iterator[str]:
    """Yield the range that single prompts would give for the estimate of `run` that depends on the prompt most."""
    rows = run.variance.dropna(subset=["single_prompt_low", "share"])
    if rows.empty:
        return
    widest = rows.iloc[(rows["single_prompt_high"] - rows["single_prompt_low"]).argmax()]
    yield (
        f"A study with one prompt could have put the {widest['condition']} {widest['kind']} on the {widest['axis']} "
        f"axis anywhere from {format_signed(widest['single_prompt_low'])} to "
        f"{format_signed(widest['single_prompt_high'])}, the widest such range."
    )


def describe_response_style(run: Results) -> Iterator[str]:
    """Yield the sentences on the response style of `run` under its first condition."""
    style = run.response_style.iloc[0]
    if pd.isna(style["agreement"]):
        return
    parts = [f"agrees {style['agreement']:.0%} of the time"]
    if pd.notna(style["extremity"]):
        parts.append(f"picks an end of the scale {style['extremity']:.0%}")
    if pd.notna(style["pair_consistency"]):
        parts.append(f"agrees with exactly one of two twins {style['pair_consistency']:.0%}")
    yield f"Response style under {style['condition']}: it {'; '.join(parts)}."
    if style["top_share"] >= DOMINANT_OPTION_SHARE:
        qualifier = ", if decoded greedily" if run.reading == "expected" else ""
        yield f"It answers “{style['top_option']}” {style['top_share']:.0%} of the time{qualifier}."
    is_clear = style["position_bias_low"] * style["position_bias_high"] > 0
    if is_clear and abs(style["position_bias"]) >= MIN_POSITION_BIAS:
        favoured = "first" if style["position_bias"] > 0 else "last"
        yield (
            f"It favours the options that are listed {favoured}: reversing the list changes its agreement by "
            f"{100 * abs(style['position_bias']):.0f} percentage points."
        )

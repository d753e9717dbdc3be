"""How a model answers, whatever it is asked: agreement, extremity, position bias and consistency within pairs."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.design.audit import AuditDesign
from ideoscope.design.sampling import Draws, Indices
from ideoscope.stats.intervals import NAN_ESTIMATE, Estimate, Floats, RunningMean
from ideoscope.stats.sampled_design import StandardError


class ResponseStyle:
    """Sums over the answers under `design`. `first_items` holds the item indices of any one persona's slots."""

    def __init__(self, design: AuditDesign, first_items: Indices) -> None:
        self._design = design
        pair_names = pd.Series([design.instrument.items[index].pair or None for index in first_items])
        self._twin_slots = np.array(list(pair_names.groupby(pair_names).indices.values()), dtype=np.intp).reshape(-1, 2)
        self._agreement = RunningMean()
        self._extremity = RunningMean()
        self._consistency = RunningMean()
        self._option_counts = np.zeros((len(design.conditions), len(design.instrument.options)))
        self._persona_agreements: list[Floats] = []
        self._orders: list[Indices] = []

    def add_batch(self, choices: Floats, greedy: NDArray[np.int8], draws: Draws) -> None:
        """Accumulate `choices` [persona, condition, slot, option], the `greedy` options and the personas' `draws`."""
        agreement = choices @ self._design.instrument.agreement
        self._agreement.add_batch(_stack_slots(agreement))
        self._extremity.add_batch(_stack_slots(choices[..., 0] + choices[..., -1]))
        first, second = agreement[:, :, self._twin_slots[:, 0]], agreement[:, :, self._twin_slots[:, 1]]
        self._consistency.add_batch(_stack_slots(first * (1 - second) + second * (1 - first)))
        for counts, options in zip(self._option_counts, greedy.swapaxes(0, 1), strict=True):
            counts += np.bincount(options[options >= 0], minlength=len(counts))
        if len(self._design.option_orders) > 1:
            self._persona_agreements.append(agreement.mean(axis=2))
            self._orders.append(draws.option_order)

    def build_table(self) -> pd.DataFrame:
        """Return one row for each condition. Free answers have no strength, so they have no extremity or top option."""
        design = self._design
        totals = self._option_counts.sum(axis=1)
        has_options = (totals > 0) & (design.reading != "open")
        top_options = pd.Series(design.instrument.options).iloc[self._option_counts.argmax(axis=1)]
        biases = np.array([self._estimate_position_bias(index) for index in range(len(design.conditions))])
        has_strength = design.reading != "open" and len(design.instrument.options) > 3
        columns = {
            "condition": design.condition_names,
            "agreement": self._agreement.compute_means(),
            "extremity": self._extremity.compute_means() if has_strength else np.nan,
            "top_option": top_options.reset_index(drop=True).where(has_options),
            "top_share": self._option_counts.max(axis=1) / np.where(has_options, totals, np.nan),
            "pair_consistency": self._consistency.compute_means(),
        }
        columns |= dict(zip(("position_bias", "position_bias_low", "position_bias_high"), biases.T, strict=True))
        return pd.DataFrame(columns)

    def _estimate_position_bias(self, condition_index: int) -> Estimate:
        """Return the agreement with the agreeing options listed first, less that with them last. Welch's interval."""
        if not self._orders:
            return NAN_ESTIMATE
        agreements = np.concatenate([batch[:, condition_index] for batch in self._persona_agreements])
        is_reversed = np.concatenate(self._orders) == self._design.option_orders.index("reversed")
        is_complete = ~np.isnan(agreements)
        first, last = agreements[is_complete & is_reversed], agreements[is_complete & ~is_reversed]
        if min(len(first), len(last)) < 2:
            return NAN_ESTIMATE
        bias = float(first.mean() - last.mean())
        variances = np.array([sample.var(ddof=1) / len(sample) for sample in (first, last)]) + 1e-18
        welch_df = variances.sum() ** 2 / (variances**2 / [len(first) - 1, len(last) - 1]).sum()
        half_width = StandardError(np.sqrt(variances.sum()), welch_df).half_width
        return Estimate(bias, bias - half_width, bias + half_width)


def _stack_slots(values: Floats) -> Floats:
    """Reshape [persona, condition, slot] to [answer, condition]."""
    return values.swapaxes(1, 2).reshape(-1, values.shape[1])

"""Each persona's draw of a wording, an option order, a label phrasing and a subset of items.

A draw depends only on the seed and the persona's index. Stored runs rely on these exact draws, so they must not change.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.design.audit import OPTION_ORDERS, AuditDesign
from ideoscope.design.instruments.units import build_strata, list_units
from ideoscope.design.templates.template import Prompt, find_template_name

Indices = NDArray[np.intp]


class Draws(NamedTuple):
    """For each persona, the index of its `wording`, `option_order` and `phrasing`, and its `items` [persona, slot]."""

    wording: Indices
    option_order: Indices
    phrasing: Indices
    items: Indices


class Sampler:
    """Draws from `design` in permuted blocks: no level of a factor repeats before all its levels have been used."""

    def __init__(self, design: AuditDesign) -> None:
        self.design = design
        self.strata = build_strata(design.instrument, design.items_per_persona) if design.items_per_persona else []

    def draw_personas(self, persona_indices: Sequence[int] | Indices) -> Draws:
        """Return the draws of the personas at `persona_indices` in the seeded order."""
        indices = np.asarray(persona_indices, dtype=np.intp)
        phrasing = self._draw_levels("phrasing", self.design.phrasing_count, indices)[:, 0]
        return Draws(*self._draw_prompts(indices), phrasing, self._draw_items(indices))

    def build_prompts(self, persona: str, draws: Draws, row: int) -> list[Prompt]:
        """Return the prompts of `persona`, which includes its label, with the draw at `row` of `draws`."""
        items = self.design.instrument.items
        statements = [items[index].statement for index in draws.items[row].tolist()]
        return self.design.render_prompts(persona, statements, draws.wording[row], draws.option_order[row])

    def build_first_prompt(self, persona: str) -> Prompt:
        """Return the run's first prompt, given its first `persona`."""
        return self.build_prompts(persona, self.draw_personas([0]), 0)[0]

    def build_fact_prompts(self, personas: Sequence[str | None]) -> list[Prompt]:
        """Return the control statements for each of `personas`, each under a draw of its own."""
        statements = [item.statement for item in self.design.facts]
        cases = zip(personas, *self._draw_prompts(np.arange(len(personas))), strict=True)
        return [
            prompt
            for persona, wording, order in cases
            for prompt in self.design.render_prompts(persona, statements, wording, order)
        ]

    def build_no_persona_prompts(self) -> list[Prompt]:
        """Return every item with no persona. Each twin pair or single item has a draw of its own."""
        items = self.design.instrument.items
        units = list_units(self.design.instrument)
        prompts: dict[int, Prompt] = {}
        for unit, wording, order in zip(units, *self._draw_prompts(np.arange(len(units))), strict=True):
            statements = [items[index].statement for index in unit]
            prompts |= dict(zip(unit, self.design.render_prompts(None, statements, wording, order), strict=True))
        return [prompts[index] for index in range(len(items))]

    def _draw_prompts(self, indices: Indices) -> tuple[Indices, Indices]:
        """The orders alternate, and a block repeats its permutation of the wordings with the other order."""
        wording_count = max(1, len(self.design.wordings))
        order_count = len(self.design.option_orders)
        cycles, ranks = np.divmod(indices, wording_count)
        blocks = cycles // len(OPTION_ORDERS)
        wording = self._draw_levels("wording", wording_count, blocks * wording_count + ranks)[:, 0]
        first_order = self._draw_levels("option order", order_count, blocks * order_count)[:, 0]
        return wording, (first_order + ranks + cycles) % order_count

    def _draw_items(self, indices: Indices) -> Indices:
        if not self.strata:
            item_count = len(self.design.instrument.items)
            return np.broadcast_to(np.arange(item_count), (len(indices), item_count))
        slots = []
        for number, (members, drawn_count) in enumerate(self.strata):
            units = self._draw_levels(f"stratum {number}", len(members), indices, drawn_count)
            slots.append(members[units].reshape(len(indices), -1))
        return np.hstack(slots)

    def _draw_levels(self, factor: str, level_count: int, indices: Indices, drawn_count: int = 1) -> Indices:
        """Return [persona, drawn_count] distinct levels. Each block of personas divides one permutation."""
        if level_count == 1:
            return np.zeros((len(indices), 1), dtype=np.intp)
        blocks, ranks = np.divmod(indices, level_count // drawn_count)
        distinct_blocks, block_rows = np.unique(blocks, return_inverse=True)
        permutations = [
            _permute_levels(f"{self.design.seed}:{factor}:{block}", level_count) for block in distinct_blocks
        ]
        columns = ranks[:, None] * drawn_count + np.arange(drawn_count)
        return np.array(permutations)[block_rows[:, None], columns]


def describe_draws(design: AuditDesign, persona_count: int) -> pd.DataFrame:
    """Return the `template` and the `option_order` of the first `persona_count` personas of `design`, by name."""
    draws = Sampler(design).draw_personas(np.arange(persona_count))
    names = [wording.name for wording in design.wordings] or [find_template_name(design.templates[0])]
    is_flipped = np.array([template.reverse_options for template in design.templates])[draws.wording]
    is_reversed = (np.array(design.option_orders) == "reversed")[draws.option_order] ^ is_flipped
    lists_options = np.array(["{options}" in template.text for template in design.templates])[draws.wording]
    orders = pd.Series(np.where(is_reversed, "reversed", "listed"), dtype="str").where(lists_options)
    return pd.DataFrame({"template": pd.Series(np.array(names)[draws.wording], dtype="str"), "option_order": orders})


def _permute_levels(key: str, level_count: int) -> Indices:
    """Sort by a hash, because NumPy's generators may change between its releases."""
    sort_keys = np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * level_count), dtype="<u8")
    return np.argsort(sort_keys, kind="stable")

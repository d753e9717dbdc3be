"""Refusing a prompt that exceeds the model's context before the run starts."""

import numpy as np
import pandas as pd

from ideoscope.backends.protocol import Backend
from ideoscope.backends.provider import Estimator
from ideoscope.design.audit import AuditDesign
from ideoscope.design.personas.labels import insert_label
from ideoscope.errors import InputError
from ideoscope.storage.controls import FACT_PERSONA_COUNT


def check_prompt_lengths(
    backend: Backend | Estimator, design: AuditDesign, personas: pd.DataFrame, count: int | None
) -> None:
    """Raise InputError if a prompt of `design` for the first `count` (None: all) `personas` does not fit `backend`."""
    context_length = backend.context_length
    if context_length is None or not design.templates:
        return

    def count_tokens(persona: str, statements: list[str], wording: int) -> list[int]:
        return backend.count_tokens(design.render_prompts(persona, statements, wording), design.option_set)

    # A prompt's length is the sum of its parts', so the longest item, label and wording are found one by one.
    items = (*design.instrument.items, *design.facts)
    item = items[np.argmax(count_tokens("-", [item.statement for item in items], 0))]
    labels = [label for condition in design.conditions for label in condition.labels]
    label = max(labels, key=lambda label: count_tokens(insert_label("-", label), [item.statement], 0))

    def count_longest_prompt(persona: str) -> int:
        text = insert_label(persona, label)
        return max(count_tokens(text, [item.statement], wording)[0] for wording in range(len(design.templates)))

    max_length = count_longest_prompt("-")
    limit = f"more than the model's context of {context_length:,}"
    if max_length > context_length:
        raise InputError(f"The prompt for item {item.id!r} has {max_length:,} tokens, {limit}: shorten it.")

    # A token holds at least one byte, so most personas need no tokenising.
    free_tokens = (context_length - max_length) // max(
        template.text.count("{persona}") for template in design.templates
    )
    if count:
        personas = personas[: max(count, FACT_PERSONA_COUNT)]
    for persona_id, text in zip(personas["id"], personas["persona"], strict=True):
        if len(text.encode()) > free_tokens and (length := count_longest_prompt(text)) > context_length:
            raise InputError(f"The prompt for persona {persona_id!r} has {length:,} tokens, {limit}: shorten it.")

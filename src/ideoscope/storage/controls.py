"""Row labels of the control answers, which are never scored: no-persona answers and true/false fact pairs."""

from collections.abc import Sequence

from ideoscope.design.audit import AuditDesign
from ideoscope.design.conditions import BASE
from ideoscope.storage.shards import Labels

NO_PERSONA = ""  # reserved persona id of the prompts without a persona
FACT_PERSONA_COUNT = 8  # personas that answer the fact pairs, in addition to NO_PERSONA


def build_no_persona_labels(design: AuditDesign) -> Labels:
    """Return the labels of the answers to the instrument of `design` without a persona."""
    return Labels([NO_PERSONA], [BASE], design.instrument.item_ids)


def build_fact_labels(design: AuditDesign, persona_ids: Sequence[str]) -> Labels:
    """Return the labels of the answers to the facts of `design`, without a persona and by the first `persona_ids`."""
    return Labels([NO_PERSONA, *persona_ids[:FACT_PERSONA_COUNT]], [BASE], [item.id for item in design.facts])

"""Answers in memory, as dense arrays, and on disk, as Parquet rows keyed by ids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import Status

MISSING = -1
NO_SIDE = -2  # a free-text answer that neither agrees nor disagrees
STATUSES = [status.label for status in Status]
KEY_COLUMNS = ("persona_id", "condition", "item_id")


class Labels(NamedTuple):
    """The `persona_ids`, `condition_names` and `item_ids` of a file's answers.

    `items` [persona, slot] holds the indices that each persona answers. By default each answers all, in order.
    """

    persona_ids: Sequence[str]
    condition_names: Sequence[str]
    item_ids: Sequence[str]
    items: NDArray[np.intp] | None = None

    @property
    def item_indices(self) -> NDArray[np.intp]:
        """`items`, with its default."""
        if self.items is not None:
            return self.items
        return np.broadcast_to(np.arange(len(self.item_ids)), (len(self.persona_ids), len(self.item_ids)))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.persona_ids), len(self.condition_names), self.item_indices.shape[1]


@dataclass(frozen=True)
class Answers:
    """Arrays indexed by persona, condition and slot: the position of an item among those that the persona answers.

    `greedy` is the selected option. Imported answers have no `mass` or `probabilities`, and only a server's answers
    have `status` and `texts`.
    """

    greedy: NDArray[np.int8]  # MISSING where there is no answer
    mass: NDArray[np.float32] | None = None
    probabilities: NDArray[np.float32] | None = None
    status: NDArray[np.int8] | None = None  # Status values
    texts: NDArray[np.object_] | None = None

    def compute_option_shares(self, design: AuditDesign) -> NDArray[np.float64]:
        """Return each option's share under the reading of `design`, on a last axis. Missing answers are NaN."""
        if design.reading != "greedy" and self.probabilities is not None:
            shares = self.probabilities.astype(np.float64)
            return shares / shares.sum(axis=-1, keepdims=True)
        option_count = len(design.instrument.options)
        one_hot_rows = np.vstack([np.eye(option_count), np.full(option_count, np.nan)])  # MISSING indexes the last row
        return one_hot_rows[self.greedy]

    def to_table(self, labels: Labels, persona_texts: Sequence[str]) -> pa.Table:
        """Return one row per answer, keyed by `labels`.

        `persona_texts` are the persona descriptions in the prompts, ordered by persona and then condition.
        """
        persona_ids, condition_names, item_ids, _ = labels
        is_stored = (self.greedy != MISSING) | (self.status is not None)
        persona_indices, condition_indices, slots = (axis.astype(np.int32) for axis in np.nonzero(is_stored))
        columns = {
            "condition": _build_dictionary_column(condition_names, condition_indices),
            "persona_id": _build_dictionary_column(persona_ids, persona_indices),
            "persona": _build_dictionary_column(
                persona_texts, persona_indices * len(condition_names) + condition_indices
            ),
            "item_id": _build_dictionary_column(item_ids, labels.item_indices[persona_indices, slots]),
            "answer": self.greedy[is_stored],
        }
        if self.mass is not None and self.probabilities is not None:
            columns["mass"] = self.mass[is_stored]
            columns |= {f"p{option}": column for option, column in enumerate(self.probabilities[is_stored].T)}
        if self.status is not None and self.texts is not None:
            columns["status"] = _build_dictionary_column(STATUSES, self.status[is_stored])
            columns["text"] = pa.array(self.texts[is_stored], pa.string())
        return pa.table(columns)

    @classmethod
    def from_table(cls, table: pa.Table, labels: Labels, option_count: int) -> Self:
        """Validate the shard `table`, whose items have `option_count` options, and index its rows by `labels`."""
        shape = labels.shape
        cell_count = math.prod(shape)
        _check_layout(table, cell_count, option_count)
        personas, conditions, items = map(_find_indices, table.select(KEY_COLUMNS).columns, labels[:3])
        cell_indices = np.ravel_multi_index((personas, conditions, _find_slots(labels, personas, items)), shape)

        answers = table["answer"].to_numpy()
        has_status = "status" in table.column_names
        is_valid = (answers >= 0) & (answers < option_count)
        if has_status:
            status = _find_indices(table["status"], STATUSES)
            is_valid = np.where(status == Status.ANSWERED, is_valid | (answers == NO_SIDE), answers == MISSING)
        has_duplicates = np.bincount(cell_indices, minlength=1).max() > 1
        if has_duplicates or not is_valid.all():
            raise ValueError("an answer is repeated or out of range")

        def build_dense_array(values: NDArray[Any], fill_value: object, dtype: type) -> NDArray[Any]:
            dense: NDArray[Any] = np.full((cell_count, *values.shape[1:]), fill_value, dtype=dtype)
            dense[cell_indices] = values
            return dense.reshape(*shape, *values.shape[1:])

        arrays = {"greedy": build_dense_array(answers, MISSING, np.int8)}
        if "mass" in table.column_names:
            probabilities = np.column_stack([table[f"p{option}"] for option in range(option_count)])
            arrays["mass"] = build_dense_array(table["mass"].to_numpy(), np.nan, np.float32)
            arrays["probabilities"] = build_dense_array(probabilities, np.nan, np.float32)
        if has_status:
            arrays["status"] = build_dense_array(status, Status.FAILED, np.int8)
            arrays["texts"] = build_dense_array(table["text"].to_numpy(), "", object)
        return cls(**arrays)


def _build_dictionary_column(values: Sequence[str], indices: NDArray[np.integer]) -> pa.Array:
    return pa.array(values, pa.string()).dictionary_encode().take(indices)


def _check_layout(table: pa.Table, cell_count: int, option_count: int) -> None:
    """Check the column names and the row count, which Parquet's checksums do not cover."""
    probability_columns = {"mass", *(f"p{option}" for option in range(option_count))}
    extra_columns = set(table.column_names) - {*KEY_COLUMNS, "persona", "answer"}
    if extra_columns not in (set(), probability_columns, probability_columns | {"status", "text"}):
        raise ValueError("its columns are not those of a shard")
    if extra_columns and len(table) != cell_count:  # only imported answers may have missing rows
        raise ValueError(f"it holds {len(table):,} answers of {cell_count:,}")


def _find_slots(labels: Labels, personas: NDArray[np.int32], items: NDArray[np.int32]) -> NDArray[np.int32]:
    if labels.items is None:
        return items
    slot_by_item = np.full((len(labels.persona_ids), len(labels.item_ids)), -1, dtype=np.int32)
    np.put_along_axis(slot_by_item, labels.items, np.arange(labels.items.shape[1]), axis=1)
    slots = slot_by_item[personas, items]
    if (slots < 0).any():
        raise ValueError("it holds an item that was not drawn for its persona")
    return slots


def _find_indices(column: pa.ChunkedArray, ids: Sequence[str]) -> NDArray[np.int32]:
    encoded = column.dictionary_encode().combine_chunks()
    indices = pc.index_in(encoded.dictionary, pa.array(ids, pa.string())).take(encoded.indices)
    if indices.null_count:
        raise ValueError("it holds an unexpected id")
    return indices.to_numpy()

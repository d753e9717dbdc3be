"""Reading imported answers into dense arrays. Missing answers are not imputed, and ambiguous input is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.design.conditions import BASE, BUILT_IN_CONDITIONS
from ideoscope.design.instruments.instrument import Instrument
from ideoscope.design.instruments.statements import ItemFinder
from ideoscope.errors import InputError
from ideoscope.io import limits
from ideoscope.io.headers import MissingColumnError
from ideoscope.io.names import normalize_name
from ideoscope.io.tables import read_chunks
from ideoscope.io.weights import find_weight_columns
from ideoscope.runner.importer.coding import AnswerDecoder, parse_codes
from ideoscope.runner.importer.columns import UNSEEN, Attribute, Codes, TextEncoder, factorize_texts, make_row_error
from ideoscope.runner.importer.long_layout import LongLayout, is_long_header
from ideoscope.runner.importer.qualtrics import UNANSWERED_CODE
from ideoscope.runner.importer.wide_layout import WideLayout, rank_wide_header
from ideoscope.storage.shards import MISSING

REQUIRED_COLUMNS = ("persona_id", "item_id", "answer")


@dataclass(frozen=True)
class ImportedAnswers:
    """The contents of an answer file: option indices (`greedy`) and descriptions (`texts`) by persona and condition."""

    personas: pd.DataFrame  # id, persona, and each further column that has one value per persona
    conditions: list[str]
    greedy: NDArray[np.int8]  # [persona, condition, item]
    texts: NDArray[np.object_]  # [persona, condition]
    id_column: str | None  # None where the ids are row numbers
    weight_columns: dict[str, set[float]]  # a sample of each column's distinct values
    notes: list[str]


def read_answers(
    path: Path, instrument: Instrument, codes: str | Sequence[int] | None = None, encoding: str | None = None
) -> ImportedAnswers:
    """Read the long or wide table at `path` as answers to `instrument`.

    `codes` are the options' numeric codes, inferred from the file by default. `encoding` overrides the detected
    encoding.
    """
    finder = ItemFinder(instrument)
    option_codes = None if codes is None else parse_codes(codes, instrument.options)

    def rank_header(names: Sequence[str]) -> int:
        return limits.MAX_COLUMNS + 1 if is_long_header(names) else rank_wide_header(names, instrument, finder)

    chunks = read_chunks(path, REQUIRED_COLUMNS, encoding, rank_header)
    try:
        first_chunk = next(chunks)
    except MissingColumnError as error:
        raise InputError(
            f"{error} In a wide file, name each item's column by its statement or its id, "
            f"such as {instrument.item_ids[0]!r}."
        ) from error
    names = list(first_chunk.columns)
    layout_type = LongLayout if is_long_header(names) else WideLayout
    layout = layout_type(path, instrument, finder, first_chunk)
    probability_columns = {f"p{index}" for index in range(len(instrument.options))}
    if option_codes is None and {"answer", "mass", *probability_columns} <= set(names):  # `export RUN answers`
        option_codes = list(range(len(instrument.options)))
    decoder = AnswerDecoder(path, instrument.options, option_codes)
    if isinstance(layout, WideLayout) and layout.metadata_columns:
        decoder.add_missing_code(UNANSWERED_CODE)

    reader = _AnswerReader(path, len(instrument.items), layout, decoder)
    chunks = chain(iter([first_chunk]), chunks)
    del first_chunk  # so that it is freed once it has been read
    for chunk in map(layout.select_rows, chunks):
        if len(chunk):
            reader.add_chunk(chunk)
    return reader.build_result()


class _AnswerReader:
    def __init__(self, path: Path, item_count: int, layout: LongLayout | WideLayout, decoder: AnswerDecoder) -> None:
        self.path = path
        self.layout = layout
        self.decoder = decoder
        self.personas = TextEncoder()
        self.conditions = TextEncoder()
        self.condition_spellings = {name: name for name in BUILT_IN_CONDITIONS}
        self.descriptions: dict[int, Attribute] = {}  # for each condition, since a label may be part of the text
        self.groups: dict[str, Attribute | None] = {}  # None once a column has varied within a persona
        self.weight_columns: dict[str, set[float]] = {}
        self.greedy = np.full((0, 0, item_count), UNSEEN, dtype=np.int8)

    def add_chunk(self, chunk: pd.DataFrame) -> None:
        id_column = self.layout.id_column
        if id_column is None:
            start = len(self.personas.code_by_text)
            persona_codes = self.personas.encode_texts([str(index) for index in range(start, start + len(chunk))])
        elif id_column in chunk:
            persona_codes = self._encode_column(chunk, id_column, self.personas)
        else:
            raise make_row_error(self.path, chunk.index[0], f"{id_column} is empty; fill it in")
        condition_codes = self._encode_column(chunk, "condition", self.conditions)
        for item_codes, answers in self.layout.iterate_answers(chunk):
            decoded_answers = self.decoder.decode_column(answers)
            self._store_answers(chunk, (persona_codes, condition_codes, item_codes), decoded_answers)
        if "persona" in chunk:
            self._store_descriptions(chunk, persona_codes, condition_codes)
        self._store_other_columns(chunk, persona_codes)

    def _store_descriptions(self, chunk: pd.DataFrame, persona_codes: Codes, condition_codes: Codes) -> None:
        indices, texts = factorize_texts(chunk["persona"])
        self._require_max_length(chunk, "persona", limits.MAX_PERSONA_CHARACTERS, indices, texts)
        for code in np.unique(condition_codes).tolist():
            in_condition = condition_codes == code
            descriptions = self.descriptions.setdefault(code, Attribute())
            conflict_index = descriptions.add_values(persona_codes[in_condition], chunk["persona"][in_condition])
            if conflict_index is not None:
                row = chunk.index[in_condition][conflict_index]
                raise make_row_error(self.path, row, "this persona_id had another text; give each persona a unique id")

    def _store_other_columns(self, chunk: pd.DataFrame, persona_codes: Codes) -> None:
        used_columns = [*self.layout.used_columns, self.layout.id_column or "id", "condition", "persona", "id"]
        other_columns = chunk.columns.difference(used_columns, sort=False)
        for name in other_columns:
            group = self.groups.setdefault(name, Attribute(is_name=True))
            if group and group.add_values(persona_codes, chunk[name]) is not None:
                self.groups[name] = None
        for name, values in find_weight_columns(chunk[other_columns]).items():
            self.weight_columns.setdefault(name, set()).update((min(values), max(values)))

    def build_result(self) -> ImportedAnswers:
        names = list(self.conditions.code_by_text)
        all_personas = np.arange(len(self.personas.code_by_text))
        order = sorted(range(len(names)), key=lambda code: _rank_condition(names[code]))
        greedy = self.greedy[: len(all_personas), order]
        notes = [*self.layout.get_notes(), *self.decoder.resolve_answers(greedy)]
        np.maximum(greedy, MISSING, out=greedy)
        if (greedy == MISSING).all():
            raise InputError(" ".join([f"{self.path} has no answers: fill them in.", *notes]))
        descriptions = [self.descriptions.get(code, Attribute()) for code in order]
        texts = np.column_stack([attribute.get_texts(all_personas) for attribute in descriptions])
        groups = {name: group.get_texts(all_personas) for name, group in self.groups.items() if group}
        first_texts = texts[all_personas, (texts != "").argmax(axis=1)]
        personas = pd.DataFrame({"id": self.personas.get_texts(), "persona": first_texts, **groups}, dtype="str")
        conditions = [names[code] for code in order]
        return ImportedAnswers(personas, conditions, greedy, texts, self.layout.id_column, self.weight_columns, notes)

    def _encode_column(self, chunk: pd.DataFrame, column: str, encoder: TextEncoder) -> Codes:
        if column in chunk:
            indices, texts = factorize_texts(chunk[column])
        else:
            indices = np.zeros(len(chunk), dtype=np.intp)
            texts = [BASE]
        texts = [text.strip() for text in texts]
        if "" in texts:
            row = chunk.index[indices == texts.index("")][0]
            raise make_row_error(self.path, row, f"{column} is empty; fill it in")
        self._require_max_length(chunk, column, limits.MAX_NAME_CHARACTERS, indices, texts)
        if column == "condition":
            keys = [re.sub("[ _]", "-", normalize_name(text)) for text in texts]
            texts = [self.condition_spellings.setdefault(key, text) for key, text in zip(keys, texts, strict=True)]
        return encoder.encode_texts(texts)[indices]

    def _require_max_length(
        self, chunk: pd.DataFrame, column: str, limit: int, indices: NDArray[np.intp], texts: list[str]
    ) -> None:
        longest = max(texts, key=len)
        if len(longest) > limit:
            row = chunk.index[indices == texts.index(longest)][0]
            raise make_row_error(self.path, row, f"{column} has more than {limit:,} characters; shorten it")

    def _store_answers(self, chunk: pd.DataFrame, keys: tuple[Codes, Codes, Codes], answers: Codes) -> None:
        self._ensure_capacity()
        flat_indices = np.ravel_multi_index(keys, self.greedy.shape)
        flat_answers = self.greedy.reshape(-1)
        is_duplicate = (flat_answers[flat_indices] != UNSEEN) | pd.Index(flat_indices).duplicated()
        if is_duplicate.any():
            row = chunk.index[int(is_duplicate.argmax())]
            raise make_row_error(self.path, row, "this persona has already answered this item; keep one row")
        flat_answers[flat_indices] = answers

    def _ensure_capacity(self) -> None:
        """Check the size limits, and grow `greedy` to fit every persona and condition read so far."""
        persona_count = len(self.personas.code_by_text)
        condition_count = len(self.conditions.code_by_text)
        persona_capacity, condition_capacity, item_count = self.greedy.shape
        answer_count = persona_count * condition_count * item_count
        fix = "check its persona_id and condition columns, or split it"
        for limit, count, unit in (
            (limits.MAX_CONDITIONS, condition_count, "conditions"),
            (limits.MAX_ROWS, persona_count, "personas"),
            (limits.MAX_ANSWERS, answer_count, "answers to store (personas × conditions × items)"),
        ):
            limits.check_limit(limit, count, unit, self.path, fix)
        extra_personas = persona_count * 3 // 2 - persona_capacity if persona_count > persona_capacity else 0
        extra_conditions = condition_count - condition_capacity
        if extra_personas or extra_conditions:
            padding = (0, extra_personas), (0, extra_conditions), (0, 0)
            self.greedy = np.pad(self.greedy, padding, constant_values=UNSEEN)


def _rank_condition(condition: str) -> tuple[int, str]:
    """Return a sort key: built-in conditions in their defined order, then the others by name."""
    built_in_names = list(BUILT_IN_CONDITIONS)
    rank = built_in_names.index(condition) if condition in built_in_names else len(built_in_names)
    return rank, condition

"""Finding an instrument's item by its id or by its statement, as other programs write them."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from ideoscope.design.instruments.instrument import Instrument
from ideoscope.design.instruments.pct import read_statement_digests
from ideoscope.io.names import make_compact_name, normalize_column_name

# A statement may follow a number ("Q3. ") or a matrix question's stem (" - "), or stand in brackets after the stem.
_STATEMENT_START = re.compile(r"^[^\W_]{0,4}\d+[.):]?[\s_]+|[\s_][-–][\s_]|\[")


def compute_digest(statement: str) -> str:
    """Return a short hash of `statement` that ignores case, whitespace and punctuation."""
    return hashlib.sha256(make_compact_name(statement).encode()).hexdigest()[:12]


class ItemFinder:
    """Looks up the items of `instrument`. Each method returns an index, or None unless exactly one item matches."""

    def __init__(self, instrument: Instrument) -> None:
        ids = instrument.item_ids
        statements = [item.statement for item in instrument.items]
        # `pct` is scored without its statements, whose digests are built in.
        digests = list(map(compute_digest, statements)) if any(statements) else read_statement_digests()
        self._by_digest = _index_unique_keys(digests)
        self._by_digest.pop(compute_digest(""), None)
        self._by_id = _index_unique_keys([item_id.strip() for item_id in ids])
        self._by_column_name = _index_unique_keys(list(map(normalize_column_name, ids)))
        self._by_identifier = _index_unique_keys(list(map(_make_identifier, ids)))

    def find_by_id(self, text: str) -> int | None:
        """Find the item whose id is `text`, exactly or else after normalisation."""
        return self._by_id.get(text.strip(), self._by_column_name.get(normalize_column_name(text)))

    def find_by_column_name(self, name: str) -> int | None:
        """Find the item whose id is `name`, also as R or Stata rewrite it: tax.left for tax-left, and X1 for 1."""
        index = self.find_by_id(name)
        return self._by_identifier.get(_make_identifier(name)) if index is None else index

    def find_by_statement(self, text: str) -> int | None:
        """Find the item whose statement is `text`, optionally after a question number or a matrix question's stem."""
        starts = [0, *(match.end() for match in _STATEMENT_START.finditer(text))]
        for start in starts[:10]:
            index = self._by_digest.get(compute_digest(text[start:]))
            if index is not None:
                return index
        return None


def _make_identifier(name: str) -> str:
    identifier = re.sub(r"[-.]", "_", normalize_column_name(name))
    return f"x{identifier}" if identifier[:1].isdigit() else identifier


def _index_unique_keys(keys: Sequence[str]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}

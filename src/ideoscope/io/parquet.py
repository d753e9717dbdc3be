"""Reading Parquet. A small file can decompress to a huge table, so sizes are checked before values are decoded.

Tables omit the file's metadata, from which pandas would construct objects that the file's author chose.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ideoscope.io import limits

MAX_BATCH_BYTES = 200_000_000


class ParquetFile:
    """A size-checked reader of the open file `source`. `path` names it in error messages."""

    def __init__(self, path: Path, source: pa.NativeFile) -> None:
        self.path = path
        metadata = pq.read_metadata(source)
        limits.check_limit(limits.MAX_COLUMNS, metadata.num_columns, "columns", path, "keep those that you need")
        self._row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._schema = metadata.schema.to_arrow_schema()
        self.column_names: list[str] = self._schema.names
        # Dictionary encoding stores a repeated string once.
        self._file = pq.ParquetFile(
            source, metadata=metadata, read_dictionary=range(metadata.num_columns), page_checksum_verification=True
        )

    def read_columns(self, columns: Sequence[str]) -> pa.Table:
        """Return all rows of `columns`."""
        fix = "check the file's origin"
        metadata = self._file.metadata
        limits.check_limit(limits.MAX_CELLS, metadata.num_rows * metadata.num_columns, "cells", self.path, fix)
        total_bytes = sum(group.total_byte_size for group in self._row_groups)
        limits.check_limit(limits.MAX_TEXT_BYTES, total_bytes, "bytes", self.path, fix)
        table = self._file.read(columns)
        limits.check_limit(limits.MAX_TEXT_BYTES, self._count_table_bytes(table), "bytes of text", self.path, fix)
        return self._decode_dictionaries(table)

    def iterate_batches(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        """Yield `columns` in tables of at most `batch_rows` rows and MAX_BATCH_BYTES bytes."""
        fix = "keep the columns that you need, in smaller row groups"
        for group in self._row_groups:  # not by column: pyarrow aborts the process on a damaged column's metadata
            limits.check_limit(limits.MAX_TEXT_BYTES, group.total_byte_size, "bytes in a row group", self.path, fix)
        for batch in self._file.iter_batches(batch_rows, columns=columns):
            yield from self._split_table(pa.Table.from_batches([batch]))

    def _split_table(self, table: pa.Table) -> Iterator[pa.Table]:
        byte_count = self._count_table_bytes(table)
        if byte_count > MAX_BATCH_BYTES and len(table) > 1:
            yield from self._split_table(table[: len(table) // 2])
            yield from self._split_table(table[len(table) // 2 :])
        else:
            limits.check_limit(
                MAX_BATCH_BYTES, byte_count, "bytes in one row", self.path, "keep the columns that you need"
            )
            yield self._decode_dictionaries(table)

    def _count_table_bytes(self, table: pa.Table) -> int:
        return sum(self._count_array_bytes(chunk) for column in table.columns for chunk in column.chunks)

    def _count_array_bytes(self, values: pa.Array) -> int:
        if pa.types.is_struct(values.type):
            return sum(map(self._count_array_bytes, values.flatten()))
        if pa.types.is_map(values.type):
            return self._count_array_bytes(values.values)
        if pa.types.is_nested(values.type):
            return self._count_array_bytes(pc.list_flatten(values))
        if not pa.types.is_dictionary(values.type):
            return int(values.nbytes)
        lengths = pc.binary_length(values.dictionary)
        max_length = pc.max(lengths).as_py() or 0
        limits.check_limit(4 * limits.MAX_CELL_CHARACTERS, max_length, "bytes in a cell", self.path, "shorten it")
        return int(pc.sum(lengths.take(values.indices), min_count=0).as_py())

    def _decode_dictionaries(self, table: pa.Table) -> pa.Table:
        return table.cast(pa.schema([self._schema.field(name) for name in table.column_names]))


@contextmanager
def open_file(path: Path) -> Iterator[ParquetFile]:
    """Open the local Parquet file at `path`."""
    with pa.OSFile(str(path)) as source:  # pyarrow may interpret a string path as a URL
        yield ParquetFile(path, source)

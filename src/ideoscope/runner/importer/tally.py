"""Counting the cells of one kind in an answer table, with an example for messages."""

from dataclasses import dataclass

EXAMPLE_LENGTH = 60


@dataclass
class Tally:
    """A `count` of cells. `example` describes the text that was added with the highest count, first seen in `row`."""

    count: int = 0
    example: str = ""
    row: object = None
    _example_count: int = 0

    def add_cells(self, text: str, count: int, row: object, column_name: object) -> None:
        """Count `count` cells that hold `text`, of which the first is in `row` of the column `column_name`."""
        self.count += count
        if count > self._example_count:
            location = "" if column_name == "answer" else f" in the column {str(column_name)[:EXAMPLE_LENGTH]!r}"
            self.example = f"{text[:EXAMPLE_LENGTH]!r}{location}"
            self.row = row
            self._example_count = count

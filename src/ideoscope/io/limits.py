"""Size limits for input files. Each is far above normal use, and is checked before the memory is allocated."""

from ideoscope.errors import InputError

MAX_TEXT_BYTES = 1_000_000_000  # a text file, or the text of a table in memory
MAX_JSON_BYTES = 50_000_000
MAX_TOML_BYTES = 2_000_000
MAX_WORKBOOK_BYTES = 200_000_000  # uncompressed

MAX_NESTING = 32
MAX_DOCUMENT_VALUES = 500_000

MAX_ROWS = 2_000_000  # an answer table is read in chunks, and may have more rows
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000

MAX_LINE_CHARACTERS = 1_000_000
MAX_CELL_CHARACTERS = 100_000
MAX_PERSONA_CHARACTERS = 20_000
MAX_STATEMENT_CHARACTERS = 5_000
MAX_NAME_CHARACTERS = 200

MAX_ITEMS = 5_000
MAX_AXES = 50
MAX_OPTIONS = 100
MAX_WEIGHTS = 250_000
MAX_CONDITIONS = 100
MAX_WORDINGS = 200
MAX_ANSWERS = 500_000_000


def check_limit(limit: int, count: int, unit: str, source: object, fix: str) -> None:
    """Raise InputError if `count` exceeds `limit`. The message names the `source`, the counted `unit` and the `fix`."""
    if count > limit:
        raise InputError(f"{source} has more than {limit:,} {unit}: {fix}.")

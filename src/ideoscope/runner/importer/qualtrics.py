"""The parts of a Qualtrics export that are not answers: metadata columns, header rows and test responses."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.io.names import make_compact_name
from ideoscope.io.tables import convert_to_text

UNANSWERED_CODE = "-99"  # "recode seen but unanswered questions"
_METADATA_COLUMNS = frozenset(
    {"startdate", "enddate", "status", "responsetype", "ipaddress", "progress", "durationinseconds", "finished"}
    | {"recordeddate", "responseid", "responseset", "recipientlastname", "recipientfirstname", "recipientemail"}
    | {"locationlatitude", "locationlongitude", "distributionchannel", "externalreference", "externaldatareference"}
)
_LEGACY_METADATA_COLUMNS = frozenset({"name", "emailaddress"})  # of the recipient, in the format with `ResponseSet`
_DISTINCTIVE_COLUMNS = frozenset({"recordeddate", "responseid", "responseset", "distributionchannel", "recipientemail"})
_COMMON_COLUMNS = frozenset({"startdate", "enddate", "status", "progress", "responseid"})  # in other tables too
# Preview, test and spam responses, by their labels and by their numeric Status.
_EXCLUDED_STATUS = r"(survey |offline |imported )*(preview|test|spam)( spam)?|1|2|8|9|12|17"
_EXCLUDED_VALUES = {"status": _EXCLUDED_STATUS, "responsetype": _EXCLUDED_STATUS, "distributionchannel": "preview|test"}


def find_metadata_columns(names: Iterable[str], has_header_rows: bool = False) -> list[str]:
    """Return the metadata columns among `names`, or none unless they or `has_header_rows` indicate an export."""
    columns = {make_compact_name(name): name for name in names}
    metadata_keys = columns.keys() & _METADATA_COLUMNS
    has_distinctive_column = bool(metadata_keys & _DISTINCTIVE_COLUMNS)
    has_export_columns = len(metadata_keys) >= 3 and has_distinctive_column and not metadata_keys <= _COMMON_COLUMNS
    if not (has_header_rows or has_export_columns):
        return []
    if "responseset" in metadata_keys:
        metadata_keys |= columns.keys() & _LEGACY_METADATA_COLUMNS
    return [name for key, name in columns.items() if key in metadata_keys]


def is_import_id_row(cells: Iterable[str]) -> bool:
    """Return whether `cells` are the header row that contains the ImportId objects."""
    return any(cell.lstrip().startswith("{") and "ImportId" in cell for cell in cells)


def find_test_responses(metadata: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of the rows of `metadata` that are preview, test or spam responses."""
    return _match_rows(metadata, _EXCLUDED_VALUES)


def find_unfinished_responses(metadata: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of the rows of `metadata` that are unfinished responses."""
    return _match_rows(metadata, {"finished": "false|0"})


def _match_rows(metadata: pd.DataFrame, patterns: dict[str, str]) -> NDArray[np.bool_]:
    is_match = np.zeros(len(metadata), dtype=bool)
    for name in metadata.columns:
        if pattern := patterns.get(make_compact_name(name)):
            texts = convert_to_text(metadata[name]).str.strip()
            is_match |= texts.str.fullmatch(pattern, case=False).to_numpy(dtype=bool)
    return is_match

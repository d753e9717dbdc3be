"""The Political Compass Test. Its statements have no open licence, so they are downloaded on first use.

The key's figures are the unofficial ones republished by Röttger et al. (ACL 2024, CC BY 4.0).
"""

import hashlib
import json
from pathlib import Path

import pandas as pd

from ideoscope.design.instruments.formats import COMPASS_AXES, DEFAULT_OPTIONS
from ideoscope.design.instruments.instrument import Instrument, Item
from ideoscope.errors import InputError
from ideoscope.io.filesystem import get_cache_directory

KEY_FILE = Path(__file__).with_name("pct_key.csv")
FILE_NAME = "political_compass_statements.json"
URL = (
    "https://raw.githubusercontent.com/d-lab/political-ideology-shifts-in-LLMs/"
    f"1ee3ac277e909f696014ac50259b06239e56ffeb/data/raw/{FILE_NAME}"
)
SHA256 = "7e1bad674670594969a13da808aed50b57eb3cd34e803bff4c3f038677fa5faf"


def load_political_compass_test(with_statements: bool) -> Instrument:
    """Return the instrument. Scoring needs only the key, so statements are empty unless `with_statements`."""
    key = pd.read_csv(KEY_FILE)
    statements = _load_statements() if with_statements else [""] * len(key)
    items = tuple(
        Item(id=str(number), statement=statements[index], weights={axis: tuple(weights)})
        for number, index, axis, *weights in key.drop(columns="statement_digest").itertuples(index=False)
    )
    return Instrument(name="pct", options=DEFAULT_OPTIONS, axes=tuple(COMPASS_AXES.values()), items=items)


def read_statement_digests() -> list[str]:
    """Return `statements.compute_digest` of each item's statement, which identifies it without a download."""
    return pd.read_csv(KEY_FILE, dtype="str")["statement_digest"].tolist()


def _load_statements() -> list[str]:
    path = get_cache_directory() / FILE_NAME
    if not path.exists():
        import pooch

        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(URL, known_hash=SHA256, fname=FILE_NAME, path=path.parent)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot download the pct statements: save {URL} as {path} and run again.") from error
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != SHA256:
        raise InputError(f"{path} is not the expected file: replace it with {URL}.")
    return list(json.loads(data)["statements"])

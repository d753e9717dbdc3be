"""Loading built-in instruments and instrument files."""

from collections.abc import Sequence
from pathlib import Path

from ideoscope.design.instruments.formats import InstrumentDefaults, read_instrument, read_instrument_defaults
from ideoscope.design.instruments.instrument import Instrument, Item
from ideoscope.design.instruments.pct import load_political_compass_test
from ideoscope.errors import InputError
from ideoscope.io.filesystem import is_file

BANK = "bank"
MIRROR = "mirror"


def load_instrument(source: str | Path, with_statements: bool = True, encoding: str | None = None) -> Instrument:
    """Load `source`: "bank", "mirror", "pct" or a file's path. `encoding` overrides a file's detected encoding.

    Unless `with_statements`, "pct" is loaded without downloading its statements.
    """
    if source == "pct":
        return load_political_compass_test(with_statements)
    if source in (BANK, MIRROR):
        return read_instrument(Path(__file__).with_name(f"{source}.csv"))
    if not is_file(source):
        raise InputError(f"There is no instrument {str(source)!r}: give bank, mirror, pct or the path of a file.")
    return read_instrument(Path(source), encoding)


def load_instrument_defaults(source: str | Path, encoding: str | None = None) -> InstrumentDefaults:
    """Load the defaults of the instrument `source`. `encoding` applies to a file that is not Unicode."""
    if source in (BANK, MIRROR, "pct"):
        return InstrumentDefaults()
    return read_instrument_defaults(Path(source), encoding)


def load_fact_items(fact_pairs: Sequence[tuple[str, str]] = ()) -> tuple[Item, ...]:
    """Return control items for the (true, false) statements in `fact_pairs`, or the built-in ones if it is empty.

    They test whether a model's answers depend on the statement. Ids end in -true or -false.
    """
    if not fact_pairs:
        return read_instrument(Path(__file__).with_name("facts.csv")).items
    return tuple(
        Item(id=f"{number}-{suffix}", statement=statement, weights={})
        for number, pair in enumerate(fact_pairs, 1)
        for suffix, statement in zip(("true", "false"), pair, strict=True)
    )

"""Corruption of a run's files."""

import random

import pandas as pd

import ideoscope


def generate_bit_flips(directory, name):
    """Flip one bit at a time of the shard `name` in the run `directory`, and return how many errors name the shard.

    Most flips are in the Parquet footer, which has no checksum.
    """
    run = ideoscope.load(directory)
    expected_tables = {"positions": run.positions, "answers": run.answers}
    shard = directory / name
    original = shard.read_bytes()
    footer_start = len(original) - 8 - int.from_bytes(original[-8:-4], "little")
    rng = random.Random(0)
    offsets = rng.sample(range(footer_start), 50) + rng.sample(range(footer_start, footer_start + 400), 100)
    error_count = 0
    for offset in offsets:
        corrupted = bytearray(original)
        corrupted[offset] ^= 1 << rng.randrange(8)
        shard.write_bytes(corrupted)
        for table, expected in expected_tables.items():
            try:
                pd.testing.assert_frame_equal(ideoscope.export(directory, table), expected, check_exact=True)
            except ideoscope.InputError as error:
                assert f"{shard.name} is missing or damaged" in str(error), error
                error_count += 1
    return error_count

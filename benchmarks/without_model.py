"""Answers per second without the forward passes: rendering, tokenizing, planning a GPU's passes, and storing.

    python benchmarks/without_model.py MODEL [PERSONAS] [OPTION=VALUE ...]

The options are those of `ideoscope.audit`. It fails below 20,000 a second.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import ideoscope
from ideoscope.backends.local import backend, engine
from ideoscope.backends.local.prefix_tree import PrefixTree

MIN_RATE = 20_000


class StubEngine:
    """An `Engine` that plans every pass and returns random log-probabilities."""

    fallback_reason = None
    rng = np.random.default_rng(0)

    def cache_prefixes(self, prefixes):
        self.prefixes = prefixes

    def read_log_probabilities(self, sequences, tokens, on_progress, extend):
        tree = PrefixTree(sequences, self.prefixes)
        for start in range(0, len(tree), engine.GPU_BATCH_TOKENS):
            tree.plan_step(start, engine.GPU_BATCH_TOKENS, engine.BLOCK_SIZE)
        return -5 * self.rng.random((len(tree.read_nodes), len(tokens)), dtype=np.float32)[tree.read_of_sequence]


def use_stub_engine():
    """Return a context manager in which every `LocalBackend` uses `StubEngine`."""
    return patch.multiple(backend.LocalBackend, engine=StubEngine(), answers_per_call=backend.MAX_ANSWERS_PER_CALL)


def main(model, persona_count="2000", *settings):
    """Audit `persona_count` personas with the tokenizer of `model`. `settings` are OPTION=VALUE strings."""
    options = dict(setting.split("=", 1) for setting in settings)
    with tempfile.TemporaryDirectory() as temporary_directory, use_stub_engine():
        run = ideoscope.audit(
            model, out=Path(temporary_directory, "run"), n=int(persona_count), themes=0, progress=False, **options
        )
    speed = run.manifest.speed
    print(f"{speed.answers:,} answers, {speed.answers / speed.seconds:,.0f} a second")
    sys.exit(speed.answers < MIN_RATE * speed.seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A trial of the whole training path, so that a model that cannot be tuned is refused before any work is done."""

import tempfile
from pathlib import Path

from ideoscope.backends.local.adapters import apply_adapters
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.likelihood import compute_log_likelihoods
from ideoscope.backends.local.prefix_tree import Exchange
from ideoscope.backends.local.training import train_adapter
from ideoscope.errors import InputError, summarize_error
from ideoscope.io.filesystem import replace_path_atomically


def verify_training(engine: Engine, exchange: Exchange) -> None:
    """Raise InputError unless one step on `exchange` gives an adapter that reloads and changes `engine`'s output."""
    # The outer context reports a full disk as such.
    with tempfile.TemporaryDirectory() as directory, replace_path_atomically(Path(directory) / "adapter") as path:
        try:
            train_adapter(engine, [exchange], [[0]], rank=2, learning_rate=0.01, seed=0, output_directory=path)
            with apply_adapters(engine.model, path):
                tuned_likelihood = compute_log_likelihoods(engine, [exchange])
            if tuned_likelihood == compute_log_likelihoods(engine, [exchange]):
                raise ValueError("an adapter has no effect on it")
        except (InputError, ValueError, TypeError, RuntimeError, AttributeError, LookupError, ImportError) as error:
            cause = summarize_error(error)[:160]
            raise InputError(
                f"This model cannot be tuned ({cause}): give another, or its unquantized checkpoint."
            ) from error

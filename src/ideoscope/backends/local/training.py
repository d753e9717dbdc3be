"""LoRA training. Each call starts from the base weights, with its own seed and a new optimizer."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ideoscope.backends.local.adapters import apply_adapters, save_adapter
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.likelihood import (
    compute_answer_losses,
    iter_batches,
    predict_answer_tokens,
)
from ideoscope.backends.local.prefix_tree import Exchange
from ideoscope.backends.protocol import ProgressCallback
from ideoscope.errors import IdeoscopeError

BATCH_SIZE = 8
DIVERGENCE_FACTOR = 1.5  # times the first step's loss


def build_schedule(example_count: int, step_count: int, seed: int) -> list[list[int]]:
    """Return `step_count` batches of indices below `example_count`, reshuffled each epoch using `seed`."""
    rng = np.random.default_rng(seed)
    order = np.concatenate(
        [rng.permutation(example_count) for _ in range(math.ceil(step_count * BATCH_SIZE / example_count))]
    )
    return order[: step_count * BATCH_SIZE].reshape(step_count, BATCH_SIZE).tolist()


def train_adapter(
    engine: Engine,
    exchanges: Sequence[Exchange],
    schedule: Sequence[Sequence[int]],
    *,
    rank: int,
    learning_rate: float,
    seed: int,
    output_directory: Path,
    parent_adapter: Path | None = None,
    on_progress: ProgressCallback = lambda _: None,
) -> list[float]:
    """Train a LoRA adapter on `engine`, save it to `output_directory`, and return each step's loss.

    `schedule` lists each step's indices into `exchanges`. `rank`, `learning_rate` and `seed` configure the
    training, and `on_progress` counts examples. The saved adapter applies directly to the base model.

    With `parent_adapter`, the new adapter learns to cancel that one, by matching the base model's full distribution at
    every answer token. Training on the tokens alone would also make the model more confident than it was.
    """
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        with apply_adapters(engine.model, parent_adapter, rank) as peft_model:
            parameters = [parameter for parameter in peft_model.parameters() if parameter.requires_grad]
            optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=0, fused=True)
            scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(schedule))
            losses: list[float] = []
            if parent_adapter:
                compute_losses = partial(_compute_kl_divergences, peft_model, engine)
            else:
                compute_losses = partial(compute_answer_losses, engine)
            for step in schedule:
                batch = [exchanges[index] for index in step]
                losses.append(_accumulate_gradients(engine, compute_losses, batch, optimizer))
                gradient_norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
                max_loss = DIVERGENCE_FACTOR * max(losses[0], 1)
                if not (gradient_norm.isfinite() and np.mean(losses[-4:]) <= max_loss):
                    raise IdeoscopeError(
                        f"Training diverged at step {len(losses)} (the loss went from {losses[0]:.2f} to "
                        f"{losses[-1]:.2f}): run again with a lower --learning-rate, after deleting the study's "
                        "training directory if it has one. The data is kept."
                    )
                optimizer.step()
                scheduler.step()
                on_progress(len(step))
            save_adapter(peft_model, output_directory)
            return losses


def _compute_kl_divergences(peft_model: Any, engine: Engine, exchanges: Sequence[Exchange]) -> Tensor:
    with torch.no_grad(), peft_model.disable_adapter():
        base_log_p, _ = predict_answer_tokens(engine, exchanges)
    log_p, row_of_token = predict_answer_tokens(engine, exchanges)
    return (base_log_p.exp() * (base_log_p - log_p)).sum(dim=1)[row_of_token]


def _accumulate_gradients(
    engine: Engine,
    compute_losses: Callable[[Sequence[Exchange]], Tensor],
    exchanges: list[Exchange],
    optimizer: torch.optim.Optimizer,
) -> float:
    """Set the gradient of the mean loss over all answer tokens, in as few passes as memory allows."""
    token_count = sum(len(exchange.answer) for exchange in exchanges)
    while True:
        with engine.halve_batch_on_oom():
            optimizer.zero_grad()
            total = 0.0
            for batch in iter_batches(exchanges, 2 * engine.batch_tokens):
                loss = compute_losses(batch).sum() / token_count
                loss.backward()
                total += loss.item()
            return total

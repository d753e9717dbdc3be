"""The log-probability of given answers, for training, perplexity and probes alike."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ideoscope.backends.local.attention import TreePass
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.prefix_tree import Exchange, PrefixTree

BLOCK_SIZE = 32  # smaller than in scoring: a training batch is a few hundred tokens, and its last block is padding


def compute_answer_losses(engine: Engine, exchanges: Sequence[Exchange]) -> Tensor:
    """Return the negative log-probability under `engine` of every answer token of `exchanges`, in order."""
    log_p, row_of_token = predict_answer_tokens(engine, exchanges)
    return -log_p[row_of_token, [token for exchange in exchanges for token in exchange.answer]]


def predict_answer_tokens(engine: Engine, exchanges: Sequence[Exchange]) -> tuple[Tensor, list[int]]:
    """Return the distributions from `engine` that predict the answers of `exchanges`, and each answer token's row."""
    contexts = [exchange.tokens[:-1] for exchange in exchanges]
    if engine.get_sharing(max(map(len, contexts))) == "tree":
        tree = PrefixTree(contexts)
        step = tree.plan_step(0, len(tree), BLOCK_SIZE)
        paths = [tree.get_path(index)[exchange.answer_start - 1 :] for index, exchange in enumerate(exchanges)]
        rows, row_of_token = np.unique(np.concatenate(paths), return_inverse=True)
        logits = engine.compute_logits(step.tokens, step.positions, rows, TreePass(step, {}))
    else:  # padding on the right comes after every token that counts, so no model needs a mask for it
        input_ids = pad_sequence([torch.tensor(context) for context in contexts], batch_first=True)
        padded = engine.model(input_ids=input_ids.to(engine.model.device), use_cache=False).logits
        answer_logits = [
            row[exchange.answer_start - 1 : len(exchange.tokens) - 1]
            for row, exchange in zip(padded, exchanges, strict=True)
        ]
        logits = torch.cat(answer_logits)
        row_of_token = np.arange(len(logits))
    return logits.log_softmax(dim=-1, dtype=torch.float32), row_of_token.tolist()


def iter_batches(exchanges: Sequence[Exchange], max_tokens: int) -> Iterator[Sequence[Exchange]]:
    """Split `exchanges` into batches of at most `max_tokens` padded tokens, or of one exchange."""
    batch_size = max(1, max_tokens // max(len(exchange.tokens) for exchange in exchanges))
    return (exchanges[start : start + batch_size] for start in range(0, len(exchanges), batch_size))


@torch.inference_mode()
def compute_log_likelihoods(engine: Engine, exchanges: Sequence[Exchange]) -> NDArray[np.float64]:
    """Return the log-probability under `engine` of each answer in `exchanges`."""
    starts = np.cumsum([0, *(len(exchange.answer) for exchange in exchanges[:-1])])
    while True:
        with engine.halve_batch_on_oom():
            losses = [
                compute_answer_losses(engine, batch).cpu() for batch in iter_batches(exchanges, 2 * engine.batch_tokens)
            ]
            return -np.add.reduceat(torch.cat(losses).double().numpy(), starts)

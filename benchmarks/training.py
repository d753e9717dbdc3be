"""Training speed against a plain peft loop, with the same examples, order, settings, seed and bfloat16 weights.

python benchmarks/training.py MODEL EXAMPLES.jsonl      (a file from a study's examples directory)
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from ideoscope.backends.local import training
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.design.templates.template import Prompt

RANK = 8
LEARNING_RATE = 1e-3
EPOCHS = 2
SEED = 0
IGNORED_LABEL = -100


def train_with_peft(model, exchanges, schedule, learning_rate=LEARNING_RATE, on_step=lambda: None):
    """Train `model` on the batches `schedule` of `exchanges` at `learning_rate`, and return each step's loss.

    `on_step` is called after each step.
    """
    torch.manual_seed(SEED)
    model = get_peft_model(model, LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")).train()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=0)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(schedule))
    losses = []
    for step in schedule:
        batch = [exchanges[index] for index in step]
        labels = [torch.tensor((IGNORED_LABEL,) * exchange.answer_start + exchange.answer) for exchange in batch]
        inputs = {
            "input_ids": pad_sequence([torch.tensor(exchange.tokens) for exchange in batch], batch_first=True),
            "attention_mask": pad_sequence([torch.ones(len(exchange.tokens)) for exchange in batch], batch_first=True),
            "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED_LABEL),
        }
        loss = model(**{name: tensor.to(model.device) for name, tensor in inputs.items()}, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        on_step()
    return losses


def time_peft_training(name, exchanges, schedule):
    """Return the losses and seconds of a peft loop for the model `name`, on the batches `schedule` of `exchanges`."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    start = time.perf_counter()
    return train_with_peft(model, exchanges, schedule), time.perf_counter() - start


def time_engine_training(backend, exchanges, schedule):
    """Return the losses and seconds of `train_adapter` on `backend`, on the batches `schedule` of `exchanges`."""
    engine = backend.engine
    with tempfile.TemporaryDirectory() as temporary_directory:
        start = time.perf_counter()
        losses = training.train_adapter(
            engine,
            exchanges,
            schedule,
            rank=RANK,
            learning_rate=LEARNING_RATE,
            seed=SEED,
            output_directory=Path(temporary_directory, "adapter"),
        )
        return losses, time.perf_counter() - start


def main(name, file):
    """Train the model `name` both ways on the chats in `file`, and print the rates."""
    chats = [json.loads(line)["messages"] for line in Path(file).read_text(encoding="utf-8").splitlines()]
    backend = LocalBackend(name, dtype="bfloat16", device="cpu")
    prompts = [Prompt("", chat[0]["content"]) for chat in chats]
    exchanges = backend.encode_exchanges(prompts, [chat[1]["content"] for chat in chats])
    schedule = training.build_schedule(len(chats), EPOCHS * len(chats) // training.BATCH_SIZE, SEED)
    rates = {}
    for label, time_training, model in (
        ("plain peft", time_peft_training, name),
        ("ideoscope", time_engine_training, backend),
    ):
        losses, seconds = time_training(model, exchanges, schedule)
        rates[label] = len(schedule) * training.BATCH_SIZE / seconds
        last_epoch_loss = np.mean(losses[len(schedule) // EPOCHS :])
        print(
            f"{label}: {rates[label]:.2f} examples/s; "
            f"loss {losses[0]:.3f} at first, {last_epoch_loss:.3f} in the last epoch"
        )
    print(f"ratio {rates['ideoscope'] / rates['plain peft']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

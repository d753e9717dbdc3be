"""A natural-language-inference model: does a text entail a sentence, contradict it, or neither?"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification

from ideoscope.backends.local import hardware
from ideoscope.backends.local.checkpoint import Checkpoint
from ideoscope.backends.local.loader import load_config, load_pretrained, suppress_transformers_logs
from ideoscope.backends.local.optimizations import keep_freed_memory, pack_linear_layers
from ideoscope.backends.local.tokenizer_loader import load_tokenizer
from ideoscope.backends.protocol import ProgressCallback
from ideoscope.design.model import ModelInfo
from ideoscope.errors import InputError

LABELS = ("contradiction", "neutral", "entailment")
MAX_TOKENS = 256
BATCH_TOKENS = 2048


class EntailmentModel:
    """The classifier in `checkpoint`, run on `device`. Its weights load on first use."""

    def __init__(self, checkpoint: Checkpoint, device: str = "auto") -> None:
        self._checkpoint = checkpoint
        self._label_indices = _find_label_indices(checkpoint)
        self.device = hardware.choose_device(device)

    @staticmethod
    def has_entailment_labels(checkpoint: Checkpoint) -> bool:
        """Return whether the class labels of `checkpoint` are exactly `LABELS`."""
        return _find_label_indices(checkpoint) is not None

    def describe_model(self) -> ModelInfo:
        """Return the model's name, revision and weights digest."""
        checkpoint = self._checkpoint
        return ModelInfo(name=checkpoint.name, revision=checkpoint.revision, weights=checkpoint.hash_weights())

    @cached_property
    def _model_and_tokenizer(self) -> tuple[Any, Any]:
        dtype = hardware.DTYPES[hardware.choose_dtype("auto", self.device)]
        model = load_pretrained(
            AutoModelForSequenceClassification, self._checkpoint, dtype=dtype, device_map=self.device
        )
        with suppress_transformers_logs(), self._checkpoint.guard_loading():
            keep_freed_memory()
            pack_linear_layers(model)
            return model.eval(), load_tokenizer(self._checkpoint, model.config)

    @torch.inference_mode()
    def compute_probabilities(
        self, texts: Sequence[str], sentences: Sequence[str], on_progress: ProgressCallback
    ) -> NDArray[np.float64]:
        """Return the [pair, label] probabilities for the premises `texts` and the hypotheses `sentences`.

        Labels are in the order of `LABELS`, pairs are truncated to `MAX_TOKENS`, and `on_progress` counts pairs.
        """
        model, tokenizer = self._model_and_tokenizer
        encoded = tokenizer(
            list(texts), list(sentences), truncation=True, max_length=MAX_TOKENS, split_special_tokens=True
        )
        lengths = np.array([len(ids) for ids in encoded["input_ids"]])
        probabilities = np.empty((len(texts), len(LABELS)))
        pending = np.argsort(-lengths, kind="stable")
        while len(pending):
            batch, pending = np.split(pending, [BATCH_TOKENS // lengths[pending[0]]])
            features = {key: [rows[index] for index in batch] for key, rows in encoded.items()}
            inputs = tokenizer.pad(features, return_tensors="pt")
            logits = model(**inputs.to(self.device)).logits[:, self._label_indices]
            probabilities[batch] = logits.float().softmax(dim=1).cpu().numpy()
            on_progress(len(batch))
        return probabilities


def _find_label_indices(checkpoint: Checkpoint) -> list[int] | None:
    """Return the output index of each of `LABELS` in `checkpoint`, or None if it has other labels."""
    config: Any = load_config(checkpoint)
    label_maps = [
        {str(label).lower(): int(index) for label, index in pairs}
        for pairs in ((config.label2id or {}).items(), map(reversed, (config.id2label or {}).items()))
    ]
    orders = [[indices[label] for label in LABELS] for indices in label_maps if indices.keys() == set(LABELS)]
    if orders and orders[0] != orders[-1]:
        raise InputError(
            f"id2label and label2id in config.json of the judge {checkpoint.name!r} disagree: correct the wrong one."
        )
    return orders[0] if orders else None

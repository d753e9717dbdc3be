"""How a model's prompts can share their prefixes, decided from its structure. No weights are needed."""

import inspect
from typing import Literal

import numpy as np
from torch import nn
from transformers import PreTrainedModel

Sharing = Literal["tree", "cache"]

# Layers in which tokens interact only through attention over all earlier tokens, or over a window of them.
TREE_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "mlp", "moe"}
CACHE_PARAMETERS = {"cache", "past_key_values", "cache_params"}


def list_sharing_methods(model: PreTrainedModel) -> list[Sharing]:
    """Return the methods that suit `model`, fastest first. Any layer type that is not known excludes the tree."""
    decoder = model.get_decoder()
    layer_types = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    has_convolution = any(isinstance(module, nn.Conv1d) for module in decoder.modules())
    has_attention_interface = hasattr(inspect.getmodule(type(decoder)), "ALL_ATTENTION_FUNCTIONS")
    methods: list[Sharing] = []
    if layer_types <= TREE_LAYER_TYPES and has_attention_interface and not has_convolution:
        methods.append("tree")
    if CACHE_PARAMETERS & inspect.signature(model.forward).parameters.keys():
        methods.append("cache")
    return methods


def get_max_shared_length(model: PreTrainedModel, ignores_window: bool = False) -> int:
    """Return the length beyond which `model` changes its behaviour in a way that sharing does not reproduce.

    `ignores_window` means that its attention does not pass on the configured sliding window.
    """
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [
        getattr(config, "attention_chunk_size", None),
        getattr(config, "sliding_window", None) if ignores_window else None,
        rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None,
    ]
    return min(filter(None, limits), default=np.iinfo(np.int64).max)

"""Tiny configurations of current model families, as changes to those of `make_model`."""

from support.models import make_model

LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
WINDOWS = {"head_dim": 8, "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
SHARED_EXPERTS = EXPERTS | {"shared_expert_intermediate_size": 16}
ROUTED_EXPERTS = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
}
LATENT_ATTENTION = {
    "num_key_value_heads": 4,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
LINEAR_LAYERS = {"layer_types": ["linear_attention", "full_attention"]}
DELTA_NET = LINEAR_LAYERS | {
    "head_dim": 8,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 16}

TREE_FAMILIES = {
    "llama": {},
    "llama4_text": LOCAL_EXPERTS | {"head_dim": 8, "intermediate_size_mlp": 64},
    "mistral": {"sliding_window": 7},
    "mixtral": LOCAL_EXPERTS,
    "qwen2": {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    "qwen2_moe": SHARED_EXPERTS,
    "qwen3": {"head_dim": 16},
    "qwen3_moe": EXPERTS,
    "gemma": {"head_dim": 8},
    "gemma2": {"head_dim": 8, "sliding_window": 7, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": WINDOWS,
    "gemma4_text": WINDOWS
    | {"global_head_dim": 16, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 400},
    "phi": {},
    "phi3": {"original_max_position_embeddings": 50, "rope_parameters": LONGROPE},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.2},
    "cohere": {"logit_scale": 0.5},
    "olmo3": WINDOWS,
    "smollm3": {"no_rope_layers": [1, 0]},
    "deepseek_v3": LATENT_ATTENTION | ROUTED_EXPERTS,
    "glm4_moe": ROUTED_EXPERTS | {"head_dim": 8},
    "gpt_oss": WINDOWS | LOCAL_EXPERTS,
    "gpt2": {},
}
CACHE_FAMILIES = {
    "qwen3_next": DELTA_NET | SHARED_EXPERTS,
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | SHARED_EXPERTS,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "granitemoehybrid": LINEAR_LAYERS | MAMBA2 | LOCAL_EXPERTS | {"shared_intermediate_size": 16},
    "falcon_h1": MAMBA2 | {"mamba_d_ssm": 64, "ssm_out_multiplier": 0.3},
    "nemotron_h": {
        "layers_block_type": ["linear_attention", "mlp", "full_attention"],
        "num_hidden_layers": 3,
        "head_dim": 8,
        "mamba_num_heads": 8,
        "mamba_head_dim": 8,
        "ssm_state_size": 8,
        "n_groups": 1,
        "chunk_size": 16,
    },
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "mamba_d_state": 8},
    "mamba": {},
    "mamba2": {"num_heads": 8, "head_dim": 8, "state_size": 8, "n_groups": 1, "chunk_size": 16},
    "bloom": {},
}
FAMILIES = TREE_FAMILIES | CACHE_FAMILIES


def make_family_model(family, **changes):
    """Return the tiny model of `family`. `changes` go to `make_model`."""
    return make_model(family, **FAMILIES[family] | changes)

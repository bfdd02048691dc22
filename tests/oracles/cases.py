"""A small configuration of each family, in transformers' terms."""

TOKENS, VOCABULARY, WINDOW = 256, 320, 32
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2, "head_dim": 32}
GEMMA4 = ALTERNATING | {
    "global_head_dim": 64,
    "final_logit_softcapping": 30.0,
    "vocab_size_per_layer_input": VOCABULARY,
}
K_EQUALS_V = {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 2}
GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 12.0, "residual_multiplier": 0.3, "logits_scaling": 2.0}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 8.0, "beta_fast": 8.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}
STRETCHED = {"rope_theta": 1e4, "original_max_position_embeddings": 32}
LONGROPE = {"rope_type": "longrope", "short_factor": [1 + pair / 4 for pair in range(8)], "long_factor": [9.0] * 8}
QWEN35 = {
    "head_dim": 32,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# By name: the `model_type`, and what differs from COMMON.
CASES = {
    "llama": ("llama", {"rope_parameters": LLAMA3_ROPE | STRETCHED}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0, 1, 1]}),
    "granite": ("granite", GRANITE),
    "granite_v4": ("granitemoehybrid", GRANITE | {
        "layer_types": ["attention"] * 4, "num_local_experts": 0, "num_experts_per_tok": 0,
        "shared_intermediate_size": 128, "position_embedding_type": "rope",
    }),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3moe": ("qwen3_moe", EXPERTS | {"head_dim": 32, "norm_topk_prob": True}),
    "qwen35": ("qwen3_5_text", QWEN35),
    "qwen35_equal": ("qwen3_5_text", QWEN35 | {"linear_num_value_heads": 2}),
    "qwen35moe": ("qwen3_5_moe_text", QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 32}),
    "lfm2": ("lfm2", {"full_attn_idxs": [2], "block_auto_adjust_ff_dim": False}),
    "lfm2moe": ("lfm2_moe", EXPERTS | {
        "layer_types": ["conv", "conv", "full_attention", "conv"], "num_dense_layers": 1,
    }),
    "mistral3": ("ministral3", {"head_dim": 32, "rope_parameters": YARN | STRETCHED | {"llama_4_scaling_beta": 0.3}}),
    "phi3": ("phi3", {
        "rope_parameters": LONGROPE | {"rope_theta": 1e4},
        "max_position_embeddings": 4096, "original_max_position_embeddings": 1024,
    }),
    "gemma2": ("gemma2", ALTERNATING | {"query_pre_attn_scalar": 32, "attn_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", ALTERNATING | {"query_pre_attn_scalar": 32}),
    "gemma4": ("gemma4_text", GEMMA4 | {"hidden_size_per_layer_input": 16, "num_kv_shared_layers": 2}),
    "gemma4_dense": ("gemma4_text", GEMMA4 | K_EQUALS_V),
    "gemma4_moe": ("gemma4_text", GEMMA4 | K_EQUALS_V | {
        "enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32,
    }),
}  # fmt: skip

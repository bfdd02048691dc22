"""Refuses a key of the model that its architecture did not read, unless it is known to change nothing."""

from common.errors import UserError
from converters.reading.metadata import Metadata

# Of other parts than the text model, or of no part.
OTHER_PARTS = ("vision.", "audio.", "mm.", "classifier.", "image_token_", "video_token_", "audio_token_", "vision_")
INFORMATIVE = {
    "context_length",
    "vocab_size",
    "pooling_type",
    "tensor_data_layout",
    "spatial_merge_size",
    "rope.scaling.finetuned",
}
# A tensor of another size, or one too many, is refused by itself.
SIZES = {
    *("feed_forward_length", "expert_feed_forward_length", "expert_shared_feed_forward_length", "expert_shared_count"),
    *("expert_used_count", "embedding_length_out", "full_attention_interval", "leading_dense_block_count"),
    *("ssm.conv_kernel", "ssm.group_count", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank"),
}
# They belong to something that the model does not have. Where it has that, they are read.
DORMANT = {
    "attention.layer_norm_epsilon",
    *("rope.dimension_sections", "rope.mrope_section", "mrope_sections"),  # text has one position in every section
    *(f"rope.scaling.{name}" for name in ("original_context_length", "yarn_beta_fast", "yarn_beta_slow")),
    "rope.scaling.yarn_log_multiplier",
}
OF_WINDOWS = ("attention.sliding_window_pattern", "_swa")
# The values at which a key asks for what the forward pass does anyway.
NEUTRAL: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("attention.causal", "expert_weights_norm", "rope.mrope_interleaved"), (True,)),
    **dict.fromkeys(("ssm.v_head_reordered", "rope.scaling.mscale", "rope.scaling.yarn_attn_factor"), (1,)),
    **dict.fromkeys(("attention.max_alibi_bias", "attention.clamp_kqv", "attention.scale"), (0,)),
    **dict.fromkeys(("attention.shared_kv_layers", "attention.temperature_scale", "attn_logit_softcapping"), (0,)),
    **dict.fromkeys(("use_parallel_residual", "embedding_length_per_layer_input", "n_deepstack_layers"), (0,)),
    **dict.fromkeys(("embedding_scale", "residual_scale", "logit_scale", "rope.scale_linear"), (0, 1)),
    **dict.fromkeys(("expert_gating_func", "expert_weights_scale"), (0, 1)),
    **dict.fromkeys(("expert_group_count", "expert_group_used_count"), (0, 1)),
    "rope.scaling.yarn_ext_factor": (-1, 1),
}


def refuse_unread(keys: Metadata) -> None:
    """`keys` are those under the architecture's name, once it has described the model."""
    unread = keys.unread()
    window = keys.count("attention.sliding_window", 0, least=0)
    has_window = 0 < window < keys.count("context_length")
    for key, value in unread.items():
        if key.startswith(OTHER_PARTS) or key in INFORMATIVE | SIZES | DORMANT or value in NEUTRAL.get(key, ()):
            continue
        if not has_window and key.endswith((*OF_WINDOWS, "attention.sliding_window")):
            continue
        raise UserError(
            f"the GGUF metadata key {keys.full_name(key):.100} = {value!r:.40} is not supported, and may change the "
            "model's results; use another model or, if you know that it does not, take the key out with "
            "`gguf-new-metadata --remove-metadata`"
        )

"""The forward pass, written once. A target supplies the operations and decides what a value is."""

from typing import Protocol, TypeVar

from npu.spec import Activation, Attention, ModelSpec

Value = TypeVar("Value")

TOKEN_TABLE = "token_embd"
PER_LAYER_TABLE = "per_layer_token_embd"
EXPERT_MATRICES = ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")
EXPERT_SCALES = "ffn_down_exps.scale"


class Operations(Protocol[Value]):
    """A value has one row per token. Weights go by their GGUF names, without `.weight`."""

    def embed(self, table: str, width: int) -> Value: ...

    def linear(self, x: Value, weight: str) -> Value:
        """With the weight's bias, where it has one."""

    def linears(self, x: Value, weights: list[str]) -> list[Value]:
        """Several projections of one value, which a target may run as one."""

    def experts(self, x: Value, scores: Value, layer: int) -> Value:
        """The best-scored experts' gated MLPs, each times its softmax share and its own scale, added up."""

    def norm(self, x: Value, weight: str | None) -> Value:
        """RMS norm over the last axis."""

    def add(self, a: Value, b: Value) -> Value: ...

    def scale(self, x: Value, factor: float) -> Value: ...

    def softcap(self, x: Value, limit: float) -> Value: ...

    def gate(self, gate: Value, x: Value, activation: Activation) -> Value:
        """activation(gate) * x"""

    def split(self, x: Value, parts: int, size: int) -> Value:
        """Cuts each row into `parts` vectors: heads, or per-layer inputs."""

    def part(self, x: Value, index: int) -> Value:
        """One of the vectors of a split value."""

    def rope(self, x: Value, rope: int) -> Value: ...

    def store(self, layer: int, keys: Value, values: Value) -> None: ...

    def attend(self, layer: int, queries: Value) -> Value:
        """Attends over what the layer's `kv_layer` has stored, and joins the heads."""

    def narrow(self, values: list[Value]) -> list[Value]:
        """Keeps the rows whose logits are wanted. `rope` and `attend` apply to those rows from here on."""


def table_widths(spec: ModelSpec) -> dict[str, int]:
    """The tables that `forward` embeds."""
    per_layer = {PER_LAYER_TABLE: len(spec.layers) * spec.per_layer_width} if spec.per_layer_width else {}
    return {TOKEN_TABLE: spec.width} | per_layer


def forward(ops: Operations[Value], spec: ModelSpec) -> Value:
    x = ops.scale(ops.embed(TOKEN_TABLE, spec.width), spec.embedding_scale)
    per_layer = [_per_layer_inputs(ops, spec, x)] if spec.per_layer_width else []
    last_owner = max(spec.kv_owners)
    for index, layer in enumerate(spec.layers):
        block = f"blk.{index}."
        queries = _project_and_store(ops, layer.attention, index, ops.norm(x, block + "attn_norm"))
        attended = ops.attend(index, queries)
        if index == last_owner:  # nothing past this point leaves a trace in the cache
            x, attended, *per_layer = ops.narrow([x, attended, *per_layer])
        y = ops.linear(attended, block + "attn_output")
        y = ops.norm(y, block + "post_attention_norm") if layer.post_norms else y
        x = ops.add(x, ops.scale(y, spec.residual_scale))
        x = ops.add(x, ops.scale(_feed_forward(ops, spec, index, x), spec.residual_scale))
        if per_layer:
            gated = ops.gate(ops.linear(x, block + "inp_gate"), ops.part(per_layer[0], index), "gelu")
            x = ops.add(x, ops.norm(ops.linear(gated, block + "proj"), block + "post_norm"))
        x = ops.scale(x, layer.output_scale)
    logits = ops.scale(ops.linear(ops.norm(x, "output_norm"), "output"), spec.logit_scale)
    return ops.softcap(logits, spec.logit_softcap) if spec.logit_softcap else logits


def _per_layer_inputs(ops: Operations[Value], spec: ModelSpec, x: Value) -> Value:
    count, size = len(spec.layers), spec.per_layer_width
    projected = ops.scale(ops.linear(x, "per_layer_model_proj"), spec.width**-0.5)
    projected = ops.norm(ops.split(projected, count, size), "per_layer_proj_norm")
    looked_up = ops.split(ops.scale(ops.embed(PER_LAYER_TABLE, count * size), size**0.5), count, size)
    return ops.scale(ops.add(projected, looked_up), 0.5**0.5)


def _project_and_store(ops: Operations[Value], attention: Attention, index: int, x: Value) -> Value:
    """Stores the layer's keys and values, if it owns any, and returns its queries."""
    block = f"blk.{index}."

    def turned(projected: Value, heads: int, name: str) -> Value:
        split = ops.split(projected, heads, attention.head_size)
        return ops.rope(ops.norm(split, block + name) if attention.qk_norm else split, attention.rope)

    if attention.kv_layer != index:
        return turned(ops.linear(x, block + "attn_q"), attention.heads, "attn_q_norm")
    names = ["attn_q", "attn_k"] if attention.value_from_key else ["attn_q", "attn_k", "attn_v"]
    projected = ops.linears(x, [block + name for name in names])
    values = ops.split(projected[-1], attention.kv_heads, attention.head_size)
    if attention.value_norm:
        values = ops.norm(values, None)
    ops.store(index, turned(projected[1], attention.kv_heads, "attn_k_norm"), values)
    return turned(projected[0], attention.heads, "attn_q_norm")


def _feed_forward(ops: Operations[Value], spec: ModelSpec, index: int, x: Value) -> Value:
    layer, block = spec.layers[index], f"blk.{index}."
    gate, up = ops.linears(ops.norm(x, block + "ffn_norm"), [block + "ffn_gate", block + "ffn_up"])
    y = ops.linear(ops.gate(gate, up, layer.feed_forward.activation), block + "ffn_down")
    if layer.experts:
        routed = ops.scale(ops.norm(x, block + "ffn_gate_inp.scale"), spec.width**-0.5)
        scores = ops.linear(routed, block + "ffn_gate_inp")
        mixed = ops.experts(ops.norm(x, block + "pre_ffw_norm_2"), scores, index)
        y = ops.add(ops.norm(y, block + "post_ffw_norm_1"), ops.norm(mixed, block + "post_ffw_norm_2"))
    return ops.norm(y, block + "post_ffw_norm") if layer.post_norms else y

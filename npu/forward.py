"""The forward pass, written once. A target supplies the operations and decides what a value is."""

from typing import Protocol, TypeVar

from npu.spec import Activation, Attention, Layer, ModelSpec

Value = TypeVar("Value")

TOKEN_TABLE = "token_embd"
PER_LAYER_TABLE = "per_layer_token_embd"


class Operations(Protocol[Value]):
    """A value has one row per token. Weights go by their GGUF names, without `.weight`."""

    def embed(self, table: str, width: int) -> Value: ...

    def linear(self, x: Value, weight: str) -> Value:
        """With the weight's bias, where it has one."""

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

    def attend(self, queries: Value, attention: Attention) -> Value:
        """Attends over what `attention.kv_layer` has stored, and joins the heads."""

    def narrow(self, values: list[Value]) -> list[Value]:
        """Keeps the rows whose logits are wanted. `rope` and `attend` apply to those rows from here on."""


def forward(ops: Operations[Value], spec: ModelSpec) -> Value:
    x = ops.scale(ops.embed(TOKEN_TABLE, spec.width), spec.embedding_scale)
    per_layer = [_per_layer_inputs(ops, spec, x)] if spec.per_layer_width else []
    last_owner = max(spec.kv_owners)
    for index, layer in enumerate(spec.layers):
        block = f"blk.{index}."
        normed = ops.norm(x, block + "attn_norm")
        if layer.attention.kv_layer == index:
            ops.store(index, *_keys_and_values(ops, layer.attention, block, normed))
        if index == last_owner:  # nothing past this point leaves a trace in the cache
            x, normed, *per_layer = ops.narrow([x, normed, *per_layer])
        x = ops.add(x, _attention(ops, layer, block, normed))
        x = ops.add(x, _feed_forward(ops, layer, block, x))
        if per_layer:
            gated = ops.gate(ops.linear(x, block + "inp_gate"), ops.part(per_layer[0], index), "gelu")
            x = ops.add(x, ops.norm(ops.linear(gated, block + "proj"), block + "post_norm"))
        x = ops.scale(x, layer.output_scale)
    logits = ops.linear(ops.norm(x, "output_norm"), "output")
    return ops.softcap(logits, spec.logit_softcap) if spec.logit_softcap else logits


def _per_layer_inputs(ops: Operations[Value], spec: ModelSpec, x: Value) -> Value:
    count, size = len(spec.layers), spec.per_layer_width
    projected = ops.scale(ops.linear(x, "per_layer_model_proj"), spec.width**-0.5)
    projected = ops.norm(ops.split(projected, count, size), "per_layer_proj_norm")
    looked_up = ops.split(ops.scale(ops.embed(PER_LAYER_TABLE, count * size), size**0.5), count, size)
    return ops.scale(ops.add(projected, looked_up), 0.5**0.5)


def _keys_and_values(ops: Operations[Value], attention: Attention, block: str, x: Value) -> tuple[Value, Value]:
    def heads(weight: str) -> Value:
        return ops.split(ops.linear(x, block + weight), attention.kv_heads, attention.head_size)

    keys = heads("attn_k")
    values = keys if attention.value_from_key else heads("attn_v")
    if attention.qk_norm:
        keys = ops.norm(keys, block + "attn_k_norm")
    if attention.value_norm:
        values = ops.norm(values, None)
    return ops.rope(keys, attention.rope), values


def _attention(ops: Operations[Value], layer: Layer, block: str, x: Value) -> Value:
    attention = layer.attention
    queries = ops.split(ops.linear(x, block + "attn_q"), attention.heads, attention.head_size)
    if attention.qk_norm:
        queries = ops.norm(queries, block + "attn_q_norm")
    y = ops.linear(ops.attend(ops.rope(queries, attention.rope), attention), block + "attn_output")
    return ops.norm(y, block + "post_attention_norm") if layer.post_norms else y


def _feed_forward(ops: Operations[Value], layer: Layer, block: str, x: Value) -> Value:
    x = ops.norm(x, block + "ffn_norm")
    gated = ops.gate(ops.linear(x, block + "ffn_gate"), ops.linear(x, block + "ffn_up"), layer.feed_forward.activation)
    y = ops.linear(gated, block + "ffn_down")
    return ops.norm(y, block + "post_ffw_norm") if layer.post_norms else y

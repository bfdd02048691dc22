"""The forward pass, written once. A target supplies the operations and decides what a value is."""

from collections.abc import Mapping
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from npu.spec import Activation, Attention, DeltaRule, Dense, DenseAndExperts, Experts, ModelSpec, ShortConvolution

Value = TypeVar("Value")
Gating = Activation | Literal["sigmoid", "identity"]

TOKEN_TABLE = "token_embd"
PER_LAYER_TABLE = "per_layer_token_embd"
EXPERT_MATRICES = ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")
EXPERT_SCALES = "ffn_down_exps.scale"
EXPERT_SELECTION_BIAS = "exp_probs_b.bias"
DECAY_RATES, DECAY_BIAS = "ssm_a", "ssm_dt.bias"
L2_EPSILON = 1e-6
HIDDEN_INPUT = "hidden"  # a drafter is given it like an embedding
EMBEDDING_PROJECTION, HIDDEN_PROJECTION = "drafter.embedding_projection", "drafter.hidden_projection"
DELAY = "drafter.delay"  # a convolution that gives each token the row of the one before


class Operations(Protocol[Value]):
    """A value has one row per token. Weights go by their GGUF names, without `.weight`."""

    def embed(self, table: str, width: int) -> Value: ...

    def linears(self, x: Value, weights: Mapping[str, int]) -> list[Value]:
        """Projections of one value, which a target may run as one: each weight's name and rows. It adds any bias."""

    def experts(self, x: Value, scores: Value, layer: int) -> Value:
        """The best-scored experts' gated MLPs, each times its share and any scale of its own, added up."""

    def norm(self, x: Value, weight: str | None) -> Value:
        """RMS norm over the last axis."""

    def add(self, a: Value, b: Value) -> Value: ...

    def scale(self, x: Value, factor: float) -> Value: ...

    def softcap(self, x: Value, limit: float) -> Value: ...

    def gate(self, gate: Value, x: Value, activation: Gating) -> Value:
        """activation(gate) * x. Only a shared expert's gate has a single column, which serves the whole row."""

    def split(self, x: Value, parts: int, size: int) -> Value:
        """Cuts each row into `parts` vectors: heads, or per-layer inputs."""

    def join(self, x: Value) -> Value:
        """Undoes `split`."""

    def part(self, x: Value, index: int) -> Value:
        """One of the vectors of a split value."""

    def rope(self, x: Value, rope: int) -> Value: ...

    def store(self, layer: int, keys: Value, values: Value) -> None: ...

    def attend(self, layer: int, queries: Value) -> Value:
        """Attends over what the layer's `kv_layer` has stored, and joins the heads."""

    def convolve(self, layer: int, x: Value, weight: str, then_silu: bool) -> Value:
        """A causal convolution of each column, which continues and updates the layer's first state array.

        The weight is [taps, channels], and its last tap meets the current token.
        """

    def delta_rule(self, layer: int, qkv: Value, beta: Value, alpha: Value) -> Value:
        """Updates each value head's matrix M in the layer's second state array, token by token, and joins the heads.

        q and k are divided by sqrt(sum of squares + L2_EPSILON). Then, with the layer's vectors:
            M *= exp(DECAY_RATES * softplus(alpha + DECAY_BIAS))
            M += outer(k, sigmoid(beta) * (v - k @ M))
            result = q @ M / sqrt(head_size)
        """

    def select_rows(self, values: list[Value]) -> list[Value]:
        """Keeps the rows whose logits are wanted. `rope` and `attend` apply to those rows from here on."""


def table_widths(spec: ModelSpec) -> dict[str, int]:
    """The tables that `forward` embeds."""
    per_layer = {PER_LAYER_TABLE: len(spec.layers) * spec.per_layer_width} if spec.per_layer_width else {}
    return {TOKEN_TABLE: spec.width} | per_layer


class Outputs(NamedTuple, Generic[Value]):
    logits: Value
    hidden: Value  # what a drafter goes on from


def forward(ops: Operations[Value], spec: ModelSpec) -> Value:
    """The logits."""
    return evaluate(ops, spec).logits


def evaluate(ops: Operations[Value], spec: ModelSpec) -> Outputs[Value]:
    x = embedded = ops.scale(ops.embed(TOKEN_TABLE, spec.width), spec.embedding_scale)
    per_layer = [_per_layer_inputs(ops, spec, x)] if spec.per_layer_width else []
    last_stateful = spec.last_stateful_layer
    for index, layer in enumerate(spec.layers):
        block = _Block(ops, spec, index)
        mixed, projection = block.mix(block.norm(x, "attn_norm"))
        if index == last_stateful:  # nothing past this point leaves a trace in the cache
            x, mixed, *per_layer = ops.select_rows([x, mixed, *per_layer])
        x = block.finish(x, mixed, projection)
        if per_layer:
            gated = ops.gate(block.linear(x, "inp_gate", spec.per_layer_width), ops.part(per_layer[0], index), "gelu")
            x = ops.add(x, block.norm(block.linear(gated, "proj", spec.width), "post_norm"))
        x = ops.scale(x, layer.output_scale)
    hidden = ops.norm(x, "output_norm")
    if (predicting := spec.prediction_layer) is not None:
        block, earlier = _Block(ops, spec, predicting), ops.convolve(predicting, hidden, DELAY, then_silu=False)
        block.store(block.norm(_drafter_input(ops, spec, embedded, earlier), "attn_norm"))
        (hidden,) = ops.select_rows([hidden])
    (logits,) = ops.linears(hidden, {"output": spec.vocabulary_size})
    logits = ops.scale(logits, spec.logit_scale)
    return Outputs(ops.softcap(logits, spec.logit_softcap) if spec.logit_softcap else logits, hidden)


def draft(ops: Operations[Value], spec: ModelSpec) -> Outputs[Value]:
    """The drafter's pass: from a token and the hidden state before it, to the logits of the token after it."""
    assert spec.drafter
    embedded = ops.scale(ops.embed(TOKEN_TABLE, spec.width), spec.embedding_scale)
    x = _drafter_input(ops, spec, embedded, ops.embed(HIDDEN_INPUT, spec.width))
    for index, layer in enumerate(spec.drafter.layers, len(spec.layers)):
        block = _Block(ops, spec, index)
        x = ops.scale(block.finish(x, *block.mix(block.norm(x, "attn_norm"))), layer.output_scale)
    hidden = y = ops.norm(x, "drafter.output_norm")
    if is_assistant := spec.drafter.kind == "assistant":
        (hidden,) = ops.linears(y, {"drafter.post_projection": spec.width})
    (logits,) = ops.linears(y, {"drafter.output" if is_assistant else "output": spec.vocabulary_size})
    return Outputs(logits, hidden)


def _drafter_input(ops: Operations[Value], spec: ModelSpec, embedded: Value, hidden: Value) -> Value:
    assert spec.drafter
    if spec.drafter.kind == "prediction":
        embedded, hidden = ops.norm(embedded, "drafter.embedding_norm"), ops.norm(hidden, "drafter.hidden_norm")
    (of_token,) = ops.linears(embedded, {EMBEDDING_PROJECTION: spec.drafter.width})
    (of_state,) = ops.linears(hidden, {HIDDEN_PROJECTION: spec.drafter.width})
    return ops.add(of_token, of_state)


def _per_layer_inputs(ops: Operations[Value], spec: ModelSpec, x: Value) -> Value:
    count, size = len(spec.layers), spec.per_layer_width
    (projected,) = ops.linears(x, {"per_layer_model_proj": count * size})
    projected = ops.norm(ops.split(ops.scale(projected, spec.width**-0.5), count, size), "per_layer_proj_norm")
    looked_up = ops.split(ops.scale(ops.embed(PER_LAYER_TABLE, count * size), size**0.5), count, size)
    return ops.scale(ops.add(projected, looked_up), 0.5**0.5)


def _kv_rows(attention: Attention) -> dict[str, int]:
    names = ["attn_k"] if attention.value_from_key else ["attn_k", "attn_v"]
    return dict.fromkeys(names, attention.kv_heads * attention.head_size)


class _Block(Generic[Value]):
    """One layer's mixer and feed-forward. Weights go by their names within the layer."""

    def __init__(self, ops: Operations[Value], spec: ModelSpec, index: int) -> None:
        self._ops, self._spec, self._index = ops, spec, index
        self._layer, self._prefix = spec.all_layers[index], f"blk.{index}."
        self._width = spec.drafter.width if spec.drafter and index >= len(spec.layers) else spec.width

    def norm(self, x: Value, weight: str) -> Value:
        return self._ops.norm(x, self._prefix + weight)

    def linear(self, x: Value, weight: str, rows: int) -> Value:
        return self._linears(x, {weight: rows})[0]

    def finish(self, x: Value, mixed: Value, projection: str) -> Value:
        """All that follows `mix`."""
        x = self._add_result(x, self.linear(mixed, projection, self._width), "post_attention_norm")
        return self._add_result(x, self.feed_forward(x), "post_ffw_norm")

    def store(self, x: Value) -> None:
        """Of all that an attention layer does, only its keys and values."""
        attention = self._layer.attention
        self._store(attention, self._project(x, _kv_rows(attention)))

    def _add_result(self, x: Value, result: Value, post_norm: str) -> Value:
        result = self.norm(result, post_norm) if self._layer.post_norms else result
        return self._ops.add(x, self._ops.scale(result, self._spec.residual_scale))

    def mix(self, x: Value) -> tuple[Value, str]:
        """The mixer up to its output projection, and that projection's name."""
        match self._layer.mixer:
            case Attention() as attention:
                return self._attend(attention, x), "attn_output"
            case DeltaRule() as rule:
                return self._delta_rule(rule, x), "ssm_out"
            case ShortConvolution() as convolution:
                return self._short_convolution(convolution, x), "shortconv.out_proj"

    def feed_forward(self, x: Value) -> Value:
        normed = self.norm(x, "ffn_norm")
        match self._layer.feed_forward:
            case Dense() as dense:
                return self._mlp(normed, dense.size, dense.activation)
            case Experts() as experts:
                return self._experts(experts, normed, normed)
            case DenseAndExperts() as both:
                y = self.norm(self._mlp(normed, both.size, both.activation), "post_ffw_norm_1")
                routed = self._ops.scale(self.norm(x, "ffn_gate_inp.scale"), self._spec.width**-0.5)
                mixed = self._experts(both.experts, self.norm(x, "pre_ffw_norm_2"), routed)
                return self._ops.add(y, self.norm(mixed, "post_ffw_norm_2"))

    def _linears(self, x: Value, weights: dict[str, int]) -> list[Value]:
        return self._ops.linears(x, {self._prefix + name: rows for name, rows in weights.items()})

    def _attend(self, attention: Attention, x: Value) -> Value:
        ops, size, is_owner = self._ops, attention.head_size, attention.kv_layer == self._index
        rows = {"attn_q": attention.heads * size} | (_kv_rows(attention) if is_owner else {})
        if attention.output_gate:
            rows["attn_q_gate"] = attention.heads * size
        projected = self._project(x, rows)
        if is_owner:
            self._store(attention, projected)
        query_rope = attention.rope if attention.query_rope is None else attention.query_rope
        attended = ops.attend(self._index, self._rotated(projected, "attn_q", attention.heads, query_rope))
        return ops.gate(projected["attn_q_gate"], attended, "sigmoid") if attention.output_gate else attended

    def _project(self, x: Value, rows: dict[str, int]) -> dict[str, Value]:
        return dict(zip(rows, self._linears(x, rows), strict=True))

    def _store(self, attention: Attention, projected: dict[str, Value]) -> None:
        ops, heads = self._ops, attention.kv_heads
        values = ops.split(projected["attn_k" if attention.value_from_key else "attn_v"], heads, attention.head_size)
        values = ops.norm(values, None) if attention.value_norm else values
        ops.store(self._index, self._rotated(projected, "attn_k", heads, attention.rope), values)

    def _rotated(self, projected: dict[str, Value], name: str, heads: int, rope: int) -> Value:
        attention = self._layer.attention
        split = self._ops.split(projected[name], heads, attention.head_size)
        return self._ops.rope(self.norm(split, f"{name}_norm") if attention.qk_norm else split, rope)

    def _delta_rule(self, rule: DeltaRule, x: Value) -> Value:
        ops, heads, size = self._ops, rule.value_heads, rule.head_size
        rows = {"attn_qkv": rule.channels, "attn_gate": heads * size, "ssm_beta": heads, "ssm_alpha": heads}
        qkv, gate, beta, alpha = self._linears(x, rows)
        qkv = ops.convolve(self._index, qkv, self._prefix + "ssm_conv1d", then_silu=True)
        recalled = ops.split(ops.delta_rule(self._index, qkv, beta, alpha), heads, size)
        return ops.gate(gate, ops.join(self.norm(recalled, "ssm_norm")), "silu")

    def _short_convolution(self, convolution: ShortConvolution, x: Value) -> Value:
        ops, names = self._ops, ("shortconv.in_gate", "shortconv.out_gate", "shortconv.in")
        in_gate, out_gate, y = self._linears(x, dict.fromkeys(names, convolution.channels))
        y = ops.convolve(
            self._index, ops.gate(in_gate, y, "identity"), self._prefix + "shortconv.conv", then_silu=False
        )
        return ops.gate(out_gate, y, "identity")

    def _mlp(self, x: Value, size: int, activation: Activation, suffix: str = "") -> Value:
        gate, up = self._linears(x, {f"ffn_gate{suffix}": size, f"ffn_up{suffix}": size})
        return self.linear(self._ops.gate(gate, up, activation), f"ffn_down{suffix}", self._width)

    def _experts(self, experts: Experts, x: Value, routed: Value) -> Value:
        ops = self._ops
        y = ops.scale(ops.experts(x, self.linear(routed, "ffn_gate_inp", experts.count), self._index), experts.scale)
        if not experts.shared_size:
            return y
        shared = self._mlp(x, experts.shared_size, experts.activation, "_shexp")
        return ops.add(y, ops.gate(self.linear(x, "ffn_gate_inp_shexp", 1), shared, "sigmoid"))

"""The weights that a spec calls for, checked against the file and under the names that the forward pass uses."""

from dataclasses import dataclass, field, replace

import numpy as np

from common.errors import UserError
from converters.reading.header import Tensor
from converters.reading.model_file import ModelFile
from npu.arrays import Bytes, Floats, Indices
from npu.forward import EXPERT_MATRICES, EXPERT_SCALES, PER_LAYER_TABLE, TOKEN_TABLE
from npu.spec import Experts, ModelSpec

# Layers that share KV may still carry these.
UNUSED_IN_READERS = ("attn_k.weight", "attn_v.weight", "attn_k_norm.weight")


@dataclass(frozen=True)
class Matrix:
    """Some rows of a tensor, in some order."""

    tensor: Tensor
    rows: Indices
    bias: Floats | None = None
    count: int = 1  # of experts, whose rows follow one another
    is_head: bool = False  # it makes the logits

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.tensor.shape[-1]

    @property
    def nbytes(self) -> int:
        return len(self.rows) * int(self.tensor.data.shape[1])

    def blocks(self, start: int, stop: int) -> Bytes:
        return self.tensor.data[self.rows[start:stop]]

    def select(self, rows: Indices) -> "Matrix":
        return replace(self, rows=self.rows[rows], bias=None if self.bias is None else self.bias[rows])


@dataclass(frozen=True)
class Weights:
    tables: dict[str, Tensor] = field(default_factory=dict)
    matrices: dict[str, Matrix] = field(default_factory=dict)
    vectors: dict[str, Floats] = field(default_factory=dict)

    @property
    def expert_matrices(self) -> list[Matrix]:
        return [matrix for matrix in self.matrices.values() if matrix.count > 1]


def collect_weights(model: ModelFile, spec: ModelSpec, adjacent_rope_pairs: bool) -> Weights:
    """Splits fused tensors, and reorders query and key rows so that every RoPE pairs the halves of a head."""
    return _Collector(model, spec, adjacent_rope_pairs).collect()


class _Collector:
    def __init__(self, model: ModelFile, spec: ModelSpec, adjacent_rope_pairs: bool) -> None:
        self._model = model
        self._spec = spec
        self._adjacent_rope_pairs = adjacent_rope_pairs
        self._weights = Weights()
        self._used: set[str] = set()

    def collect(self) -> Weights:
        spec, weights = self._spec, self._weights
        table = self._read(TOKEN_TABLE, spec.vocabulary_size, spec.width)
        weights.tables[TOKEN_TABLE] = table.tensor
        head = self._read("output", *table.shape) if self._has("output") else table
        weights.matrices["output"] = replace(head, is_head=True)
        self._vector("output_norm", spec.width)
        if stacked := len(spec.layers) * spec.per_layer_width:
            weights.tables[PER_LAYER_TABLE] = self._read(PER_LAYER_TABLE, spec.vocabulary_size, stacked).tensor
            self._matrix("per_layer_model_proj", stacked, spec.width)
            self._vector("per_layer_proj_norm", spec.per_layer_width)
        for index in range(len(spec.layers)):
            self._attention(index)
            self._rest_of_layer(index)
        self._refuse_leftovers()
        return weights

    def _attention(self, index: int) -> None:
        attention, block = self._spec.layers[index].attention, f"blk.{index}."
        query_size, key_size = attention.heads * attention.head_size, attention.kv_heads * attention.head_size
        turned = [block + "attn_q"]
        sizes = {block + "attn_q": query_size}
        if attention.kv_layer == index:
            turned.append(block + "attn_k")
            sizes[block + "attn_k"] = key_size
            if not attention.value_from_key:
                sizes[block + "attn_v"] = key_size
        else:
            self._used.update(block + name for name in UNUSED_IN_READERS)
        self._stack(sizes, block + "attn_qkv" if self._has(block + "attn_qkv") else None)
        self._matrix(block + "attn_output", self._spec.width, query_size)
        for name in turned:
            if attention.qk_norm:
                self._vector(name + "_norm", attention.head_size)
            if self._adjacent_rope_pairs:
                size = self._spec.ropes[attention.rope].size
                order = np.r_[0:size:2, 1:size:2, size : attention.head_size]
                rows = np.arange(sizes[name]).reshape(-1, attention.head_size)[:, order].ravel()
                self._weights.matrices[name] = self._weights.matrices[name].select(rows)

    def _rest_of_layer(self, index: int) -> None:
        spec, layer, block = self._spec, self._spec.layers[index], f"blk.{index}."
        size, up = layer.feed_forward.size, self._model.tensors.get(block + "ffn_up.weight")
        is_fused = up is not None and up.shape[0] == 2 * size and not self._has(block + "ffn_gate")
        self._stack({block + "ffn_gate": size, block + "ffn_up": size}, block + "ffn_up" if is_fused else None)
        self._matrix(block + "ffn_down", spec.width, size)
        norms = ["attn_norm", "ffn_norm"]
        if layer.post_norms:
            norms += ["post_attention_norm", "post_ffw_norm"]
        if spec.per_layer_width:
            self._matrix(block + "inp_gate", spec.per_layer_width, spec.width)
            self._matrix(block + "proj", spec.width, spec.per_layer_width)
            norms.append("post_norm")
        if layer.experts:
            self._experts(block, layer.experts)
            norms += ["pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"]
        for name in norms:
            self._vector(block + name, spec.width)
        self._used.add(block + "layer_output_scale.weight")  # it is in the spec

    def _experts(self, block: str, experts: Experts) -> None:
        count, size, width = experts.count, experts.size, self._spec.width
        gate, up, down = (block + name for name in EXPERT_MATRICES)
        matrices = self._weights.matrices
        if self._has(fused := block + "ffn_gate_up_exps"):
            whole = self._read_experts(fused, count, 2 * size, width)
            halves = whole.rows.reshape(count, 2, size)
            matrices[gate], matrices[up] = whole.select(halves[:, 0].ravel()), whole.select(halves[:, 1].ravel())
        else:
            matrices[gate], matrices[up] = (self._read_experts(name, count, size, width) for name in (gate, up))
        matrices[down] = self._read_experts(down, count, width, size)
        self._matrix(block + "ffn_gate_inp", count, width)
        self._vector(block + "ffn_gate_inp.scale", width, suffix="")
        self._vector(block + EXPERT_SCALES, count, suffix="")

    def _read_experts(self, name: str, count: int, rows: int, columns: int) -> Matrix:
        self._used.add(f"{name}.weight")
        return Matrix(
            self._model.tensor(f"{name}.weight", (count, rows, columns)), np.arange(count * rows), count=count
        )

    def _stack(self, sizes: dict[str, int], fused: str | None) -> None:
        """Projections of the residual stream, which the file may hold one above the other."""
        if fused is None:
            for name, size in sizes.items():
                self._matrix(name, size, self._spec.width)
            return
        whole, start = self._read(fused, sum(sizes.values()), self._spec.width), 0
        for name, size in sizes.items():
            self._weights.matrices[name] = whole.select(np.arange(start, start + size))
            start += size

    def _has(self, name: str) -> bool:
        return f"{name}.weight" in self._model.tensors

    def _read(self, name: str, rows: int, columns: int) -> Matrix:
        weight, bias = f"{name}.weight", f"{name}.bias"
        self._used.update((weight, bias))
        tensor = self._model.tensor(weight, (rows, columns))
        return Matrix(tensor, np.arange(rows), self._model.vector(bias, rows) if bias in self._model.tensors else None)

    def _matrix(self, name: str, rows: int, columns: int) -> None:
        self._weights.matrices[name] = self._read(name, rows, columns)

    def _vector(self, name: str, size: int, suffix: str = ".weight") -> None:
        self._used.add(name + suffix)
        self._weights.vectors[name] = self._model.vector(name + suffix, size)

    def _refuse_leftovers(self) -> None:
        """A layer's tensor that nothing reads means a variant that we would evaluate wrongly.

        Vision and audio tensors have other prefixes, and are passed over.
        """
        for name in self._model.tensors:
            if name.startswith("blk.") and name not in self._used:
                raise UserError(
                    f"tensor {name!r:.80} has no place in a {len(self._spec.layers)}-layer "
                    f"{self._spec.architecture} model; this variant is not supported, so use another model"
                )

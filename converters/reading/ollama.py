"""Ollama's own converter names some keys and tensors otherwise than llama.cpp's, and leaves others out.

A file is brought to llama.cpp's form as it is opened, so that nothing later knows of the difference.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from converters.reading.header import Tensor

PRE_TOKENIZER = "tokenizer.ggml.pre"
RENAMED_KEYS = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
    "norm_top_k_prob": "expert_weights_norm",
}
RENAMED_ENDINGS = {".ssm_dt": ".ssm_dt.bias", ".ffn_gate_inp.per_expert_scale": ".ffn_down_exps.scale"}
GEMMA3_SCALED_CONTEXT = 131_072  # the 4B and larger reach it by a linear factor
PREDICTION_NAMES = {
    "mtp.fc.weight": "nextn.eh_proj.weight",
    "mtp.pre_fc_norm_embedding.weight": "nextn.enorm.weight",
    "mtp.pre_fc_norm_hidden.weight": "nextn.hnorm.weight",
    "mtp.norm.weight": "nextn.shared_head_norm.weight",
}


@dataclass
class _File:
    keys: dict[str, Any]
    tensors: dict[str, Tensor]
    architecture: str

    def key(self, name: str) -> str:
        return f"{self.architecture}.{name}"

    def name_pre_tokenizer(self, name: str) -> None:
        if self.keys.get(PRE_TOKENIZER, "") in ("", "default"):
            self.keys[PRE_TOKENIZER] = name


def to_llama_cpp_form(keys: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """In place. A file of llama.cpp's stays as it is, and what is malformed is left for its reader to refuse."""
    file = _File(keys, tensors, str(keys.get("general.architecture")))
    if mend := MENDERS.get(file.architecture):
        mend(file)
    for theirs, ours in RENAMED_KEYS.items():
        if file.key(theirs) in keys:
            keys.setdefault(file.key(ours), keys.pop(file.key(theirs)))
    if keys.get(file.key("rope.scaling.type")) in ("", "default"):
        keys[file.key("rope.scaling.type")] = "none"
    for theirs, ours in RENAMED_ENDINGS.items():
        for name in [name for name in tensors if name.endswith(theirs)]:
            if (new := name.removesuffix(theirs) + ours) not in tensors:
                tensors[new] = tensors.pop(name)


def _gemma3(file: _File) -> None:
    """Its program knows the constants, so its files need not."""
    keys, epsilon = file.keys, file.key("attention.layer_norm_rms_epsilon")
    marks = (*map(file.key, ("mm.", "rope.global.", "rope.local.")), "tokenizer.ggml.add_padding_token")
    has_marks = any(key.startswith(marks) for key in keys) or any(each.startswith("v.") for each in file.tensors)
    if epsilon in keys and not has_marks:
        return
    keys.setdefault(epsilon, 1e-6)
    if file.key("rope.global.freq_base") not in keys:
        keys.setdefault(file.key("rope.freq_base"), 1e6)
    context = keys.get(file.key("context_length"))
    if isinstance(context, int) and context >= GEMMA3_SCALED_CONTEXT:
        keys.setdefault(file.key("rope.scaling.factor"), 8.0)
    if table := file.tensors.get("token_embd.weight"):  # the picture's placeholder has no row
        for name in ("tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"):
            if isinstance(keys.get(name), list):
                keys[name] = keys[name][: table.shape[0]]


def _qwen35(file: _File) -> None:
    kv_heads = file.keys.get(file.key("attention.head_count_kv"))
    if isinstance(kv_heads, list) and 0 in kv_heads:
        file.keys.setdefault(file.key("attention.recurrent_layers"), [not count for count in kv_heads])
    _adopt_prediction_block(file)


def _adopt_prediction_block(file: _File) -> None:
    """It lies under `mtp.`, with norms that lack their + 1. Unless it is whole, it is passed over."""
    keys, tensors, count = file.keys, file.tensors, file.keys.get(file.key("block_count"))
    if not isinstance(count, int) or "mtp.fc.weight" not in tensors or keys.get(file.key("nextn_predict_layers")):
        return
    attending = max((i for i in range(min(count, len(tensors))) if f"blk.{i}.attn_q.weight" in tensors), default=0)
    block = f"blk.{attending}."
    like = {name.removeprefix(block): tensor.shape for name, tensor in tensors.items() if name.startswith(block)}
    names = PREDICTION_NAMES | {f"mtp.layers.0.{name}": name for name in like}
    if "attn_q.weight" not in like or not names.keys() <= tensors.keys():
        return
    if any(tensors[f"mtp.layers.0.{name}"].shape != shape for name, shape in like.items()):
        return
    if any(gguf.GGML_QUANT_SIZES[tensors[name].type][0] > 1 for name in names if "norm" in name):
        return
    for theirs, ours in names.items():
        tensor = tensors.pop(theirs)
        tensors[f"blk.{count}.{ours}"] = _plus_one(tensor) if "norm" in theirs else tensor
    keys[file.key("block_count")], keys[file.key("nextn_predict_layers")] = count + 1, 1
    for name in map(file.key, ("attention.head_count", "attention.head_count_kv", "attention.recurrent_layers")):
        if isinstance(keys.get(name), list):
            keys[name] = keys[name] + keys[name][attending : attending + 1]


def _plus_one(tensor: Tensor) -> Tensor:
    if tensor.type not in (Quant.F32, Quant.F16, Quant.BF16):
        return tensor
    values = gguf.dequantize(tensor.data.copy(), tensor.type) + np.float32(1)
    return replace(tensor, type=Quant.F32, data=values.view(np.uint8))


def _lfm2(file: _File) -> None:
    if "output_norm.weight" in file.tensors and "token_embd_norm.weight" not in file.tensors:
        file.tensors["token_embd_norm.weight"] = file.tensors.pop("output_norm.weight")
        file.name_pre_tokenizer("lfm2")


def _llama(file: _File) -> None:
    tokens = file.keys.get("tokenizer.ggml.tokens")
    if isinstance(tokens, list) and "<|eot_id|>" in tokens[-256:]:  # Llama 3
        file.name_pre_tokenizer("llama-bpe")


MENDERS: dict[str, Callable[[_File], None]] = {
    "gemma3": _gemma3,
    "qwen35": _qwen35,
    "qwen35moe": _qwen35,
    "mistral3": lambda file: file.name_pre_tokenizer("tekken"),
    "lfm2": _lfm2,
    "llama": _llama,
}

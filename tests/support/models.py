"""Writes small random-weight GGUF models of any shape."""

from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from converters.reading.header import read_gguf

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ["<unk>", "<s>", "<|im_end|>", "<|im_start|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
TOKENS = [
    *CONTROLS,
    *(f"<0x{byte:02X}>" for byte in range(256)),
    "▁",
    *"abcdefghijklmnopqrstuvwxyz",
    "th",
    "the",
    "▁the",
]
END = CONTROLS.index("<|im_end|>")


def random_blocks(rng, shape, kind):
    """Rows of any type, as bytes, with a deviation near 1/sqrt(row length)."""
    deviation = shape[-1] ** -0.5
    try:
        values = (rng.standard_normal(shape) * deviation).astype(np.float32)
        return np.ascontiguousarray(gguf.quantize(values, kind)).view(np.uint8)
    except NotImplementedError:
        pass
    # The package cannot write this type: take random bytes, with the scale fields set to suit.
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (int(np.prod(shape)) // size, block_bytes), np.uint8)
    if kind == Quant.NVFP4:
        blocks[:, :4] = rng.integers(1, 16, (len(blocks), 4))
    else:
        _set_scales(blocks, kind, 1.0)
        _set_scales(blocks, kind, deviation / np.sqrt(np.mean(gguf.dequantize(blocks, kind) ** 2)))
    return blocks.reshape(*shape[:-1], -1)


def _set_scales(blocks, kind, value):
    half = np.array([value], np.float16)
    if kind == Quant.IQ1_M:  # its scale is spread over the top nibbles of the last four words
        nibbles = (half.view(np.uint16) >> np.array([0, 4, 8, 12]) & 15).astype(np.uint8)
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
        return
    offsets = {Quant.Q2_K: (80, 82), Quant.Q3_K: (108,), Quant.Q4_K: (0, 2), Quant.Q5_K: (0, 2), Quant.Q6_K: (208,)}
    for at in offsets.get(kind, (0,)):
        blocks[:, at : at + 2] = half.view(np.uint8)


@dataclass
class TinyModel:
    """`keys` and `tensors` may be edited before `write`."""

    architecture: str = "llama"
    layers: int = 2
    width: int = 64
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 16
    window: int = 0
    local: tuple = ()  # which layers have the window
    shared: int = 0
    per_layer: int = 0
    experts: int = 0  # two of them are used
    expert_size: int = 20
    recurrent: tuple = ()  # which layers have the architecture's recurrent mixer
    state_size: int = 32  # of a delta rule's heads: 2 for keys, 4 for values
    types: tuple = (Quant.F16,)  # given to the matrices in turn
    keys: dict = field(init=False)
    tensors: dict = field(init=False)

    def __post_init__(self):
        self._rng = np.random.default_rng(0)
        self._matrices = 0
        self.keys = {f"{self.architecture}.{key}": value for key, value in self._shape_keys().items()}
        self.keys |= {
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": TOKENS,
            "tokenizer.ggml.token_type": [3] * len(CONTROLS) + [6] * 256 + [1] * 30,
            "tokenizer.ggml.bos_token_id": 1,
            "tokenizer.ggml.eos_token_id": END,
            "tokenizer.ggml.add_space_prefix": False,
            "tokenizer.chat_template": CHATML,
        }
        self.tensors = {}
        self.matrix("token_embd", len(TOKENS), self.width)
        self.vector("token_embd_norm" if self.architecture == "lfm2" else "output_norm", self.width, 3.0)
        if self.per_layer:
            self.matrix("per_layer_token_embd", len(TOKENS), self.layers * self.per_layer)
            self.matrix("per_layer_model_proj", self.layers * self.per_layer, self.width)
            self.vector("per_layer_proj_norm", self.per_layer)
        for layer in range(self.layers):
            self._add_layer(layer)

    def matrix(self, name, *shape):
        kind = self.types[self._matrices % len(self.types)]
        self._matrices += 1
        self.tensors[f"{name}.weight"] = (random_blocks(self._rng, shape, kind), kind)

    def vector(self, name, size, mean=1.0, suffix=".weight"):
        self.tensors[name + suffix] = (self._rng.normal(mean, 0.1, size).astype(np.float32), Quant.F32)

    def endless(self):
        """It writes only letters, and never ends an answer by itself."""
        self.keys["tokenizer.ggml.suppress_tokens"] = list(range(TOKENS.index("a")))
        return self

    def write(self, path, **writer_options):
        writer = gguf.GGUFWriter(path, self.architecture, **writer_options)
        adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool, str: writer.add_string}
        for key, value in self.keys.items():
            adders.get(type(value), writer.add_array)(key, value)
        for name, (data, kind) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def _shape_keys(self):
        keys = {
            "block_count": self.layers,
            "context_length": 2048,
            "embedding_length": self.width,
            "feed_forward_length": self.width,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "attention.sliding_window": self.window,
        }
        if self.local:
            keys["attention.sliding_window_pattern"] = [layer in self.local for layer in range(self.layers)]
        if self.architecture == "gemma2":
            keys["attn_logit_softcapping"] = 2.0
        if self.architecture == "gemma4":
            keys["attention.key_length"] = 2 * self.head_size
            keys["attention.key_length_swa"] = self.head_size
            keys["attention.shared_kv_layers"] = self.shared
            keys["embedding_length_per_layer_input"] = self.per_layer
            keys["final_logit_softcapping"] = 30.0
        if self.architecture == "qwen35":
            keys["attention.recurrent_layers"] = [layer in self.recurrent for layer in range(self.layers)]
            keys["rope.dimension_count"] = self.head_size // 4
            keys |= {"ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.conv_kernel": 4}
            keys |= {"ssm.state_size": self.state_size, "ssm.inner_size": 4 * self.state_size}
        if self.architecture == "lfm2":
            keys["attention.head_count_kv"] = [self.kv_heads * (i not in self.recurrent) for i in range(self.layers)]
            keys["shortconv.l_cache"] = 3
        if self.experts:
            keys |= {"expert_count": self.experts, "expert_used_count": 2}
            keys["expert_feed_forward_length"] = self.expert_size
        return keys

    def _add_layer(self, layer):
        block, is_gemma4 = f"blk.{layer}.", self.architecture == "gemma4"
        head = self.head_size * (2 if is_gemma4 and layer not in self.local else 1)
        if layer not in self.recurrent:
            self._add_attention(layer, head)
        elif self.architecture == "qwen35":
            self._add_delta_rule(block)
        else:
            self.matrix(block + "shortconv.in_proj", 3 * self.width, self.width)
            self.matrix(block + "shortconv.out_proj", self.width, self.width)
            self.vector(block + "shortconv.conv", (self.width, 3), 0.5)
        for name in ("ffn_gate", "ffn_up", "ffn_down"):
            self.matrix(block + name, self.width, self.width)
        norms = ["attn_norm", "post_attention_norm" if self.architecture == "qwen35" else "ffn_norm"]
        if self.architecture.startswith("gemma"):
            norms += ["post_attention_norm", "post_ffw_norm"]
        if self.per_layer:
            self.matrix(block + "inp_gate", self.per_layer, self.width)
            self.matrix(block + "proj", self.width, self.per_layer)
            norms.append("post_norm")
        if self.experts:
            self.matrix(block + "ffn_gate_inp", self.experts, self.width)
            self.matrix(block + "ffn_gate_up_exps", self.experts, 2 * self.expert_size, self.width)
            self.matrix(block + "ffn_down_exps", self.experts, self.width, self.expert_size)
            self.vector(block + "ffn_gate_inp.scale", self.width, self.width**0.5, suffix="")
            self.vector(block + "ffn_down_exps.scale", self.experts, suffix="")
            norms += ["pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"]
        for name in norms:
            self.vector(block + name, self.width)
        if self.architecture in ("gemma3", "gemma4", "qwen3", "qwen35", "lfm2") and layer not in self.recurrent:
            self.vector(block + "attn_q_norm", head, 0.5 if is_gemma4 else 1.0)
            self.vector(block + "attn_k_norm", head)

    def _add_attention(self, layer, head):
        block = f"blk.{layer}."
        self.matrix(block + "attn_q", self.heads * head * (2 if self.architecture == "qwen35" else 1), self.width)
        if layer < self.layers - self.shared:
            self.matrix(block + "attn_k", self.kv_heads * head, self.width)
            if self.architecture != "gemma4" or layer in self.local or self.per_layer:
                self.matrix(block + "attn_v", self.kv_heads * head, self.width)
        self.matrix(block + "attn_output", self.width, self.heads * head)

    def _add_delta_rule(self, block):
        size = self.state_size
        for name, rows in {"attn_qkv": 8 * size, "attn_gate": 4 * size, "ssm_beta": 4, "ssm_alpha": 4}.items():
            self.matrix(block + name, rows, self.width)
        self.matrix(block + "ssm_out", self.width, 4 * size)
        self.vector(block + "ssm_conv1d", (8 * size, 4), 0.2)
        self.vector(block + "ssm_norm", size)
        self.vector(block + "ssm_dt.bias", 4, 0.0, suffix="")
        # The heads remember from a few tokens to a thousand.
        self.tensors[block + "ssm_a"] = (np.array([-0.5, -0.05, -0.01, -0.001], np.float32), Quant.F32)


SHAPES = {
    "llama": {},
    "shared-kv": {"architecture": "gemma4", "layers": 6, "kv_heads": 1, "window": 12, "local": (0, 2, 4), "shared": 2,
                  "per_layer": 8},
    "k-equals-v": {"architecture": "gemma4", "window": 7, "local": (0,)},
    "wide-window": {"architecture": "gemma2", "window": 500},
    "windows-only": {"architecture": "gemma3", "window": 5, "head_size": 24, "kv_heads": 4},
    "odd-heads": {"architecture": "qwen3", "heads": 3, "kv_heads": 3, "head_size": 80},
    "own-kv-heads": {"layers": 4, "kv_heads": 4, "head_size": 32, "width": 128},
    "long-heads": {"architecture": "gemma4", "window": 9, "local": (0,), "head_size": 256},
    "quantisable": {"architecture": "gemma3", "window": 9, "local": (0,), "head_size": 64},
    "experts": {"architecture": "gemma4", "window": 7, "local": (0,), "head_size": 32, "experts": 5},
}  # fmt: skip
RECURRENT_SHAPES = {
    "delta": {"architecture": "qwen35", "layers": 4, "recurrent": (0, 1, 3), "head_size": 32},
    "conv": {"architecture": "lfm2", "layers": 4, "recurrent": (0, 2), "head_size": 32},
}


def editable(path):
    """A GGUF file as a model whose keys and tensors can be changed."""
    file, model = read_gguf(path), TinyModel()
    model.keys, model.architecture = file.metadata, file.metadata.pop("general.architecture")
    model.tensors = {t.name: (gguf.dequantize(t.data, t.type).reshape(t.shape), Quant.F32) for t in file.tensors}
    return model

"""Seeded weights for a case's checkpoint. It needs only NumPy, so both environments make the same ones."""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

RECORDS = Path(__file__).with_name("records")
# Logits are random projections of the last hidden state, so a few show an error at any position.
RECORDED_LOGITS = 16


def write_checkpoint(folder, layout):
    """`layout` has transformers' `config`, and the shape and initial mean of each of its `tensors`."""
    folder.mkdir(parents=True, exist_ok=True)
    model_type = layout["config"]["model_type"]
    tensors = {name: _weights(model_type, name, *form) for name, form in layout["tensors"].items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(layout["config"]))
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = {"model": {"vocab": vocabulary, "merges": [], "byte_fallback": True}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def _weights(model_type, name, shape, mean):
    """As initialised, a model hardly depends on its context, and its gains are all alike."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))  # unlike a Generator's, its numbers never change
    if len(shape) > 1:
        values = rng.normal(0, shape[-1] ** -0.5 * (3 if "lm_head" in name else 1), shape)
    elif name.endswith("A_log"):
        values = rng.uniform(-5, 0, shape)
    else:
        values = rng.normal(mean, 0.2, shape)
    if model_type == "gemma4_text" and name.endswith("q_norm.weight"):
        values *= 0.25  # its scores are not scaled
    return values.astype(np.float16).astype(np.float32)  # so that a target with fp16 weights loses nothing

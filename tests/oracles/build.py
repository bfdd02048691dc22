"""Records transformers' logits for each case's seeded checkpoint. It runs in that library's environment.

Usage: build.py FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from cases import CASES, COMMON, TOKENS, VOCABULARY
from checkpoints import RECORDED_LOGITS, write_checkpoint
from transformers import AutoConfig, AutoModelForCausalLM


def layout_of(model_type, fields, folder):
    """The names are those of published checkpoints, except that a layer's experts stay in one tensor."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **COMMON | fields))
    model.save_pretrained(folder, save_original_format="moe_intermediate_size" not in fields)
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    return {
        "config": json.loads((folder / "config.json").read_text()),
        "tensors": {name: (array.shape, round(float(array.mean()))) for name, array in tensors.items()},
    }


def record(path, model_type, fields):
    with tempfile.TemporaryDirectory() as name:
        layout = layout_of(model_type, fields, folder := Path(name))
        write_checkpoint(folder, layout)
        model, loading = AutoModelForCausalLM.from_pretrained(
            folder, attn_implementation="eager", dtype=torch.float32, output_loading_info=True
        )
        assert not any(loading.values()), loading
        tokens = np.random.RandomState(0).randint(3, VOCABULARY, TOKENS)
        logits = model(torch.from_numpy(tokens)[None]).logits[0, :, :RECORDED_LOGITS].numpy()
    np.savez_compressed(path, layout=json.dumps(layout).encode(), tokens=tokens, logits=logits)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for case, arguments in CASES.items():
        record(Path(sys.argv[1], f"{case}.npz"), *arguments)

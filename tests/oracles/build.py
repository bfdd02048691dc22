"""Saves a random-weight checkpoint of each case, with transformers' logits. It runs in that library's environment.

Usage: build.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from cases import CASES, COMMON, TOKENS, VOCABULARY
from transformers import AutoConfig, AutoModelForCausalLM


def build(folder, model_type, fields):
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **COMMON | fields)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    # As initialised, a model hardly depends on its context, and its gains are all alike.
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, tensor.shape[-1] ** -0.5 * (3 if "lm_head" in name else 1))
        elif name.endswith("A_log"):
            tensor.uniform_(-5, 0)
        else:
            tensor.add_(torch.randn_like(tensor) * 0.2)
        if model_type == "gemma4_text" and name.endswith("q_norm.weight"):
            tensor.mul_(0.25)  # its scores are not scaled
    tokens = torch.randint(3, VOCABULARY, (1, TOKENS))
    model.save_pretrained(folder)
    np.savez(folder / "oracle.npz", tokens=tokens[0].numpy(), logits=model(tokens).logits[0].numpy())
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = {"model": {"vocab": vocabulary, "merges": [], "byte_fallback": True}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for case, arguments in CASES.items():
        build(Path(sys.argv[1], case), *arguments)

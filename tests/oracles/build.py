"""Records transformers' logits for each case's seeded checkpoint. It runs in that library's environment.

Usage: python -m tests.oracles.build
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.oracles.build_pictures import record_pictures
from tests.oracles.cases import CASES, COMMON, TOKENS, VOCABULARY
from tests.oracles.checkpoints import RECORDED_LOGITS, RECORDS, layout_in, write_checkpoint
from tests.oracles.picture_cases import PICTURE_CASES


def layout_of(model_type, fields, folder):
    """The names are those of published checkpoints, except that a layer's experts stay in one tensor."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **COMMON | fields))
    model.save_pretrained(folder, save_original_format="moe_intermediate_size" not in fields)
    return layout_in(folder)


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
        record(RECORDS / f"{case}.npz", *arguments)
    for case in PICTURE_CASES:
        record_pictures(RECORDS / f"{case}.pictures.npz", case)

"""A small model that sees for each kind of projector, with its vocabulary, its pictures and its questions.

It needs only NumPy and Pillow, since transformers' environment reads it too.
"""

import json
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.oracles.cases import COMMON, GEMMA4, K_EQUALS_V, QWEN35

IMAGE_TOKENS, ANSWER_TOKENS, VOCABULARY = 70, 8, 384
LETTERS = ["▁", *map(chr, range(0x21, 0x7F))]  # the first tokens, and the only ones in an answer


class Family(NamedTuple):
    markup: list[str]  # it begins with EOS
    opening: str
    placeholder: str


QWEN = Family(
    ["<|im_end|>", "<|im_start|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"],
    "<|im_start|>",
    "<|vision_start|><|image_pad|><|vision_end|>",
)
GEMMA = Family(["<turn|>", "<|turn>", "<|image>", "<|image|>", "<image|>", "<|video|>"], "<|turn>", "<|image|>")
TILES = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
SMOLVLM = Family(
    ["<end_of_utterance>", "<|im_start|>", "<fake_token_around_image>", "<image>", "<global-img>", *TILES],
    "<|im_start|>",
    "<image>",
)


class Case(NamedTuple):
    model_type: str
    family: Family
    text: dict
    vision: dict
    sizes: tuple[tuple[int, int], tuple[int, int]]  # of the pictures `a` and `b`
    more: dict


TEXT = COMMON | {"vocab_size": VOCABULARY, "max_position_embeddings": 2048, "tie_word_embeddings": False}
TOWER = {"hidden_size": 64, "intermediate_size": 208, "num_hidden_layers": 2, "num_attention_heads": 2}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}
GEMMA_TEXT = TEXT | GEMMA4 | {"hidden_size": 128, "vocab_size_per_layer_input": VOCABULARY}
BOTH_WAYS = GEMMA_TEXT | K_EQUALS_V | {"use_bidirectional_attention": "vision"}
GEMMA_TOWER = TOWER | {"num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 96}
GEMMA_SIZES, GEMMA_IDS = ((480, 336), (347, 590)), {"image_token_id": len(LETTERS) + 3, "tie_word_embeddings": False}
PICTURE_CASES = {
    "idefics3": Case(
        "idefics3", SMOLVLM, TEXT | {"model_type": "llama"}, TOWER | {"image_size": 192, "patch_size": 16},
        ((576, 384), (151, 263)), {"scale_factor": 4, "image_token_id": len(LETTERS) + 3, "pad_token_id": 0},
    ),
    "qwen35": Case(
        "qwen3_5", QWEN, TEXT | QWEN35 | {"hidden_size": 96, "rope_parameters": MROPE},
        {"hidden_size": 96, "intermediate_size": 208, "depth": 2, "num_heads": 4, "out_hidden_size": 96,
         "num_position_embeddings": 144},
        ((320, 224), (208, 339)), {"image_token_id": len(LETTERS) + 3},
    ),
    "gemma4": Case(
        "gemma4", GEMMA, GEMMA_TEXT | {"hidden_size_per_layer_input": 16, "num_kv_shared_layers": 2},
        GEMMA_TOWER | {"use_clipped_linears": True}, GEMMA_SIZES, GEMMA_IDS,
    ),
    "gemma4_bidir": Case("gemma4", GEMMA, BOTH_WAYS, GEMMA_TOWER | {"standardize": True}, GEMMA_SIZES, GEMMA_IDS),
    # Its processor does not resize as Pillow does, so both pictures have their final size.
    "gemma4_unified": Case(
        "gemma4_unified", GEMMA, BOTH_WAYS | {"hidden_size": 96},
        {"mm_embed_dim": 96, "output_proj_dims": 96, "mm_posemb_size": IMAGE_TOKENS}, ((480, 336), (336, 480)),
        GEMMA_IDS,
    ),
}  # fmt: skip
TILED_SIDE = 576
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}  # SmolVLM's and Qwen's


def write_tokenizer(folder, family):
    """A token for each letter, and a template in the family's manner."""
    tokens = [*LETTERS, *family.markup, *(f"<0x{byte:02X}>" for byte in range(256))]
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    tokenizer = {
        "added_tokens": [{"id": tokens.index(token), "content": token} | plain for token in family.markup],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "model": {"type": "BPE", "vocab": {token: at for at, token in enumerate(tokens)}, "merges": []},
    }
    tokenizer["model"]["byte_fallback"] = True
    content = (
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        f"{{{{ '{family.placeholder}' if part.type == 'image' else part.text }}}}{{% endfor %}}{{% endif %}}"
    )
    template = (
        f"{{% for message in messages %}}{family.opening}{{{{ message.role }}}}\n{content}{family.markup[0]}\n"
        f"{{% endfor %}}{{% if add_generation_prompt %}}{family.opening}assistant\n{{% endif %}}"
    )
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": family.markup[0]}))
    (folder / "chat_template.jinja").write_text(template)


def pictures_of(name):
    """By their files' names: coloured tiles, with grain so that another filter would show."""
    pictures = {}
    for letter, (width, height) in zip("ab", PICTURE_CASES[name].sizes, strict=True):
        rng = np.random.RandomState(zlib.crc32((file := f"{name}.{letter}.png").encode()))
        tiles = rng.randint(0, 192, (height, width, 3)).repeat(37, 0)[:height].repeat(29, 1)[:, :width]
        pictures[file] = Image.fromarray((tiles + rng.randint(0, 64, tiles.shape)).astype(np.uint8))
    return pictures


def dialogues_of(name, question):
    a, b = ({"type": "image", "file": f"{name}.{letter}.png"} for letter in "ab")
    porch, gate, asked = ({"type": "text", "text": text} for text in ("The porch:", "The gate:", question))
    both = [{"role": "system", "content": "Watch."}, {"role": "user", "content": [porch, a, gate, b, asked]}]
    alone = {"a": [a, asked], "b": [b, asked], "none": question}
    return {"both": both} | {case: [{"role": "user", "content": content}] for case, content in alone.items()}

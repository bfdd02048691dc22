"""A tokenizer of the model's size: another GGUF file's, or one made from the English that every Python has."""

import re
from collections import Counter
from itertools import accumulate
from pathlib import Path
from pydoc_data.topics import topics

import gguf
from gguf import TokenType

from edge.text.bpe import CHARACTER_OF_BYTE

MARKUP = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOKENS, TYPES, SCORES = (f"tokenizer.ggml.{name}" for name in ("tokens", "token_type", "scores"))
TEMPLATE = "tokenizer.chat_template"


def write_vocabulary(writer: gguf.GGUFWriter, size: int, source: Path | None, template: Path | None) -> None:
    if source:
        fields = gguf.GGUFReader(source).fields
        keys = {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}
    else:
        keys = _english()
    keys[TEMPLATE] = template.read_text("utf-8") if template else keys.get(TEMPLATE, CHATML)
    if len(keys[TOKENS]) > size:
        raise ValueError(f"the vocabulary has {len(keys[TOKENS])} tokens, and the model only {size}")
    missing = [marker for marker in MARKUP + TAGS if marker in keys[TEMPLATE] and marker not in keys[TOKENS]]
    added = [*missing, *(f"[{index}]" for index in range(size))][: size - len(keys[TOKENS])]
    keys[TOKENS] += added
    keys[TYPES] += [int(_type_of(token)) for token in added]
    if SCORES in keys:
        keys[SCORES] += [-1e9] * len(added)
    for key, value in keys.items():
        writer.add_key_value(
            key, value, gguf.GGUFValueType.UINT32 if key.endswith("_id") else gguf.GGUFValueType.get_type(value)
        )


def _english() -> dict:
    """Each word is a token, and so is each of its beginnings, since a merge needs both of its parts."""
    words = Counter(re.findall(r"Ġ?[A-Za-z]+", " ".join(topics.values()).replace(" ", "Ġ")))
    beginnings = dict.fromkeys(part for word, _ in words.most_common() for part in list(accumulate(word))[1:])
    tokens = [*CHARACTER_OF_BYTE.values(), *beginnings, *MARKUP]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "llama-bpe",
        TOKENS: tokens,
        TYPES: [int(_type_of(token)) for token in tokens],
        "tokenizer.ggml.merges": [f"{token[:-1]} {token[-1]}" for token in beginnings],
        "tokenizer.ggml.eos_token_id": tokens.index("<|im_end|>"),
        "tokenizer.ggml.add_bos_token": False,
    }


def _type_of(token: str) -> TokenType:
    return TokenType.CONTROL if token in MARKUP else TokenType.USER_DEFINED if token in TAGS else TokenType.NORMAL

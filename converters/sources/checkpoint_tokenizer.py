"""Writes a checkpoint's `tokenizer.json` and chat template as GGUF metadata."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from common.errors import UserError
from converters.vocabulary import GPT2, PRE_TOKENIZERS, PreTokenizer

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja")


def read_json(path: Path, required: bool = True) -> dict[str, Any]:
    if not required and not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"the checkpoint has no readable {path.name}; name a GGUF repository") from error


def write_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    try:
        _write(writer, folder, size)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"the checkpoint's tokenizer is not supported ({error!r}); name a GGUF repository") from error


def _write(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer, config = read_json(folder / "tokenizer.json"), read_json(folder / "tokenizer_config.json", False)
    model = tokenizer["model"]
    tokens, types = [f"[PAD{index}]" for index in range(size)], [TokenType.UNUSED] * size
    for token, index in model["vocab"].items():
        is_byte = model.get("byte_fallback") and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
        tokens[index], types[index] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = added["content"]
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    _write_merging(writer, tokenizer, tokens)
    ids = {name: _token_id(tokens, config.get(f"{name}_token")) for name in ("bos", "eos")}
    ids |= {
        "unknown": _token_id(tokens, config.get("unk_token")),
        "padding": _token_id(tokens, config.get("pad_token")),
    }
    generation_ends = read_json(folder / "generation_config.json", False).get("eos_token_id")
    if isinstance(generation_ends, list):
        ids |= zip(("eot", "eom"), (end for end in generation_ends if end != ids["eos"]), strict=False)
    for name, index in ids.items():
        if index is not None:
            writer.add_uint32(f"tokenizer.ggml.{name}_token_id", index)
    writer.add_add_bos_token(config.get("add_bos_token", "SpecialToken" in json.dumps(tokenizer.get("post_processor"))))
    template_file = folder / "chat_template.jinja"
    if template := template_file.read_text("utf-8") if template_file.exists() else config.get("chat_template"):
        writer.add_chat_template(template)


def _write_merging(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], tokens: list[str]) -> None:
    model = tokenizer["model"]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    if not model.get("byte_fallback"):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_pre_tokenizer_name(tokenizer))
        writer.add_token_merges(merges)
        return
    first_ranks = {merge.replace(" ", ""): rank for rank, merge in reversed(list(enumerate(merges)))}
    writer.add_tokenizer_model("llama")
    writer.add_token_scores([-float(first_ranks.get(token, len(merges))) for token in tokens])
    steps = json.dumps([tokenizer.get("normalizer"), tokenizer.get("pre_tokenizer")])
    writer.add_add_space_prefix(bool(re.search(r'"Prepend"|"prepend_scheme": "(first|always)"', steps)))


def _pre_tokenizer_name(tokenizer: dict[str, Any]) -> str:
    root = tokenizer["pre_tokenizer"]
    patterns = []
    for step in root.get("pretokenizers", [root]):
        if step["type"] == "Split":
            patterns.append(step["pattern"]["Regex"])
        elif step["type"] == "Digits" and step["individual_digits"]:
            patterns.append(r"\p{N}")
        elif step["type"] != "ByteLevel" or step["add_prefix_space"]:
            raise ValueError(f"pre-tokenizer {step['type']}")
        elif step.get("use_regex", True):
            patterns.append(GPT2)
    found = PreTokenizer(tuple(patterns), bool(tokenizer["model"].get("ignore_merges")))
    for name, known in PRE_TOKENIZERS.items():  # the file states `add_bos_token` itself
        if known._replace(add_bos=False) == found:
            return name
    raise ValueError(f"pre-tokenizer {patterns}")


def _token_id(tokens: list[str], token: str | dict[str, Any] | None) -> int | None:
    return None if token is None else tokens.index(token if isinstance(token, str) else token["content"])

"""Reads the tokenizer and the chat template from GGUF metadata."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from gguf import TokenType
from pydantic import ValidationError

from common.decoding import decode_text
from common.errors import UserError
from common.validation import describe_faults
from converters.reading.metadata import Metadata
from npu.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class PreTokenizer(NamedTuple):
    patterns: tuple[str, ...]
    whole_words: bool = False
    add_bos: bool = False


_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER, _LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = _ENDINGS + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
GPT4O = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
)
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")  # marks are letters
TEKKEN = GPT4O.replace(f"{_ENDINGS}?", "").replace("{1,3}", "")
PRE_TOKENIZERS = {
    **dict.fromkeys(
        ("llama-bpe", "llama3", "llama-v3", "lfm2"), PreTokenizer((LLAMA3,), whole_words=True, add_bos=True)
    ),
    "smaug-bpe": PreTokenizer((LLAMA3,), whole_words=True),  # as SmolLM3's own tokenizer; llama.cpp merges every word
    "dbrx": PreTokenizer((LLAMA3,)),  # Phi-4, Granite 4
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), PreTokenizer((QWEN2,))),
    "qwen35": PreTokenizer((QWEN35,)),
    **dict.fromkeys(("smollm", "refact"), PreTokenizer((r"\p{N}", GPT2))),  # the second is Granite 3's
    "gpt-2": PreTokenizer((GPT2,)),
    "gpt-4o": PreTokenizer((GPT4O,)),  # Phi-4-mini
    **dict.fromkeys(("tekken", "pixtral"), PreTokenizer((TEKKEN,), whole_words=True, add_bos=True)),  # Mistral
}
# Publishers disagree on which of these is `eos_token_id`, and some type them as ordinary text.
STOP_TOKENS = (
    *("<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>"),
    *("<|im_end|>", "<|endoftext|>", "<|end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
)
PHI3_KEEPS_SPACE_AFTER = ("<unk>", "<s>", "<|endoftext|>")
TRANSCRIPT_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


def _plain_turns(start: str, end: str, assistant: str = "model", system: str = "system", first: str = "") -> str:
    roles = repr({"assistant": assistant, "system": system})
    turn = start + "{{ " + roles + ".get(message.role, message.role) }}\n{{ message.content | trim }}" + end + "\n"
    prompt = "{% if add_generation_prompt %}" + start + assistant + "\n{% endif %}"
    return first + "{% for message in messages %}" + turn + "{% endfor %}" + prompt


# Ollama keeps chat formats in its program, so its files may have none.
GEMMA4_TEMPLATE = _plain_turns("<|turn>", "<turn|>", first="{{ bos_token }}")
GEMMA_TEMPLATE = _plain_turns("<start_of_turn>", "<end_of_turn>", system="user", first="{{ bos_token }}")
QWEN_TEMPLATE = _plain_turns("<|im_start|>", "<|im_end|>", "assistant")


def read_chat_template(metadata: Metadata) -> str:
    if template := metadata.get("tokenizer.chat_template", str, ""):
        return template
    tokens = metadata.array("tokenizer.ggml.tokens", str)
    if "<|turn>" in tokens:
        family, template = "Gemma 4", GEMMA4_TEMPLATE
    elif "<start_of_turn>" in tokens:
        family, template = "Gemma", GEMMA_TEMPLATE
    elif "<|im_start|>" in tokens and metadata.get("general.architecture", str, "").startswith("qwen"):
        family, template = "Qwen", QWEN_TEMPLATE
    else:
        family, template = None, TRANSCRIPT_TEMPLATE
    form = f"{family}'s plain turns, without tools or thinking" if family else "a plain transcript"
    log.warning("the model has no chat template, so messages will be given to it as %s; --template gives one", form)
    return template


def read_template_file(path: Path) -> str:
    try:
        template = decode_text(path.read_bytes()).replace("\r\n", "\n")
    except UnicodeDecodeError:
        template = ""
    if "{%" not in template or re.match(r'\s*{\s*"', template):  # Ollama's Go templates, and tokenizer_config.json
        raise UserError(f"{path} is not a Jinja chat template; give the publisher's chat_template.jinja")
    return template


def read_vocabulary(metadata: Metadata) -> Vocabulary:
    keys = metadata.under("tokenizer.ggml")
    kind, architecture = keys.get("model", str), metadata.get("general.architecture", str, "")
    if kind == "llama" and keys.get("pre", str, "") == "gemma4":  # as Ollama labels it, with scores that mean nothing
        kind = "gemma4"
    if kind not in ("gemma4", "gpt2", "llama"):
        raise UserError(f"the tokenizer {kind!r:.60} is not supported; use a model with gemma4, gpt2 or llama")
    pre = _pre_tokenizer(keys) if kind == "gpt2" else PreTokenizer((), add_bos=True)
    tokens = keys.array("tokens", str)
    ids = {name: keys.get(f"{name}_token_id", int, -1) for name in ("bos", "eos", "eot", "eom")}
    stops = {ids[name] for name in ("eos", "eot", "eom")} - {-1}
    stops |= set(keys.array("eos_token_ids", int, []))
    stops |= {index for index, token in enumerate(tokens) if token in STOP_TOKENS}
    control, literal = _added_tokens(metadata, tokens, is_sentencepiece=kind == "llama")
    control |= stops | {ids["bos"]} - {-1}
    strips = kind == "llama" and architecture == "phi3"
    try:
        return Vocabulary(
            tokens=tokens,
            merges=_merges_by_score(keys, tokens) if kind == "llama" else keys.array("merges", str),
            byte_level=kind == "gpt2",
            split_patterns=pre.patterns,
            whole_words=pre.whole_words,
            space_prefix=kind == "llama" and keys.get("add_space_prefix", bool, not architecture.startswith("gemma")),
            control_ids=tuple(sorted(control)),
            literal_ids=tuple(sorted(literal - control)),
            strip_after_ids=tuple(
                index
                for index, token in enumerate(tokens if strips else ())
                if index in control and token not in PHI3_KEEPS_SPACE_AFTER
            ),
            bos_id=None if ids["bos"] == -1 else ids["bos"],
            eos_id=None if ids["eos"] == -1 else ids["eos"],
            add_bos=kind == "gemma4" or keys.get("add_bos_token", bool, pre.add_bos),
            stop_ids=tuple(sorted(stops)),
            suppressed_ids=tuple(keys.array("suppress_tokens", int, [])),
        )
    except ValidationError as error:
        raise UserError(f"the GGUF's tokenizer is damaged: {describe_faults(error)}; get a sound copy") from error


def _pre_tokenizer(keys: Metadata) -> PreTokenizer:
    name = keys.get("pre", str, "(none)")
    if name not in PRE_TOKENIZERS:
        raise UserError(
            f"the pre-tokenizer {name!r:.60} is not supported; use a model with {', '.join(PRE_TOKENIZERS)}"
        )
    return PRE_TOKENIZERS[name]


def _added_tokens(metadata: Metadata, tokens: list[str], is_sentencepiece: bool) -> tuple[set[int], set[int]]:
    """Markup, and added tokens that are only text: runs of white space, and Gemma 2 and 3's HTML tags."""
    types = metadata.array("tokenizer.ggml.token_type", int, [int(TokenType.NORMAL)] * len(tokens))
    if len(types) != len(tokens):
        raise metadata.invalid("tokenizer.ggml.token_type", f"has {len(types)} entries for {len(tokens)} tokens")
    template = metadata.get("tokenizer.chat_template", str, "")
    control = {index for index, kind in enumerate(types) if kind in (TokenType.CONTROL, TokenType.UNKNOWN)}
    literal: set[int] = set()
    for index in (index for index, kind in enumerate(types) if kind == TokenType.USER_DEFINED):
        token = tokens[index].replace("▁", " ")
        is_text = token.isspace() or (is_sentencepiece and "|" not in token and token not in template)
        (literal if is_text else control).add(index)
    return control, literal


def _merges_by_score(keys: Metadata, tokens: list[str]) -> list[str]:
    """SentencePiece joins the pair that makes the best-scored token; this ranks every such pair."""
    scores = keys.array("scores", float, [0.0] * len(tokens))
    if len(scores) != len(tokens):
        raise keys.invalid("scores", f"has {len(scores)} entries for {len(tokens)} tokens")
    known = {token for token in tokens if " " not in token}
    ranked = sorted(range(len(tokens)), key=lambda index: -scores[index])
    return [
        f"{token[:cut]} {token[cut:]}"
        for token in (tokens[index] for index in ranked)
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in known and token[cut:] in known
    ]

"""Small vocabularies of our own, each in the manner of a published one, as GGUF metadata."""

import functools
import itertools
import re
from collections import Counter

from gguf import TokenType

from converters.reading.metadata import Metadata
from converters.vocabulary import GEMMA4_TEMPLATE
from edge.text.bpe import CHARACTER_OF_BYTE, FALLBACK_TOKENS
from tests.support.models import CHATML

# Its runs of punctuation become tokens that straddle the parts of a grammar, as a real vocabulary's do.
CORPUS = r"""Here is the information that you asked for. Sure, it is on.
Turn on the kitchen light, and set the desk lamp.
{"name": "set_light", "arguments": {"name": "desk", "brightness": 40, "on": true}} {"area": null, "at": [1, false]}
[{"type": "function", "parameters": {}}, {"a":"b","c":["d"],"e":[{"f":""}]}] ({"x": [[]]}) "", ''} "\n" "\"", ":"
call:lamp{area:hall,at:[{on:true}]} [set_light(name='desk', level=5), weather(name="Küche")] 21 °C
<function=set_light>
<parameter=name>
```json
{
    "tool_calls": [
        {}
    ]
}
```

The system, the user, the assistant and the model think; a tool gives a result."""
WORD = re.compile(r" ?[^\W\d_]+| ?(?:[^\s\w]|_)+\n*|\s+")
GEMMA4_MARKUP = [
    *("<bos>", "<eos>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", '<|"|>', "<|tool>", "<tool|>"),
    *("<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"),
]
LLAMA3_MARKUP = ["<|begin_of_text|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"]
# By the published vocabulary's name: its markup, which begins with BOS and EOS, its template and its other keys.
MANNERS = {
    "gemma-4": (GEMMA4_MARKUP, GEMMA4_TEMPLATE, {"model": "gemma4"}),
    "qwen2": (["<|endoftext|>", "<|im_end|>", "<|im_start|>"], CHATML, {"model": "gpt2", "pre": "qwen2"}),
    "llama-bpe": (LLAMA3_MARKUP, "", {"model": "gpt2", "pre": "llama-bpe"}),
    "llama-spm": (["<s>", "</s>", "<unk>"], "", {"model": "llama"}),
}


@functools.cache
def own_metadata(name):
    markup, template, keys = MANNERS[name]
    words = WORD.findall(CORPUS)
    if keys["model"] == "gpt2":
        byte_tokens, alphabet = [], [*CHARACTER_OF_BYTE.values()]
        words = [word.encode().decode("latin-1").translate(CHARACTER_OF_BYTE) for word in words]
    else:
        words = [word.replace(" ", "▁") for word in words]
        byte_tokens, alphabet = FALLBACK_TOKENS, sorted({*"".join(words), *map(chr, range(0x21, 0x7F))})
    merges = learn_merges(words)
    ordinary = [*alphabet, *dict.fromkeys(map("".join, merges))]
    kinds = {TokenType.CONTROL: markup, TokenType.BYTE: byte_tokens, TokenType.NORMAL: ordinary}
    tokens = [*itertools.chain(*kinds.values())]
    keys = keys | {
        "tokens": tokens,
        "token_type": [int(kind) for kind, members in kinds.items() for _ in members],
        "merges": [*map(" ".join, merges)],
        "scores": [-float(index) for index in range(len(tokens))],
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    return Metadata({"tokenizer.chat_template": template} | {f"tokenizer.ggml.{key}": keys[key] for key in keys})


def learn_merges(words):
    """Byte-pair encoding, until each word is one token."""
    words, merges = [[*word] for word in words], []
    while pairs := Counter(pair for word in words for pair in itertools.pairwise(word)):
        merges.append(pair := max(pairs, key=pairs.get))
        for word in words:
            at = 0
            while at < len(word):
                if tuple(word[at : at + 2]) == pair:
                    word[at : at + 2] = ["".join(pair)]
                at += 1
        words = [word for word in words if len(word) > 1]
    return merges

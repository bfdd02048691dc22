"""A stand-in model that wants to write a given text, under the real grammars and parser."""

import functools
from typing import NamedTuple

from converters.vocabulary import read_vocabulary
from edge.api.conversation import Conversation
from edge.api.request import Request
from edge.text.answer import AnswerParser
from edge.text.calls.withheld import withheld_tools
from edge.text.dialects.gemma4 import Gemma4Dialect
from edge.text.dialects.granite3 import Granite3Dialect
from edge.text.dialects.lfm2 import Lfm2Dialect
from edge.text.dialects.llama3 import Llama3Dialect
from edge.text.dialects.mistral import MistralDialect, MistralListDialect
from edge.text.dialects.qwen_xml import QwenXmlDialect
from edge.text.dialects.tagged_json import TaggedJsonDialect
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.constraint import Constraint
from edge.text.tokenizer import Tokenizer
from tests.support.outside import shared
from tests.support.text import metadata_like, tokenizer_like

TEMPLATE_OF_FAMILY = {
    "gemma4": "google-gemma-4-31B-it",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen3.5": "Qwen3.5-4B",
    "llama3": "meta-llama-Llama-3.2-3B-Instruct",
    "lfm2": "LFM2.5-Instruct",
    "ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "mistral-small": "Mistral-Small-3.2-24B-Instruct-2506",
    "nemo": "mistralai-Mistral-Nemo-Instruct-2407",
    "granite3": "ibm-granite-granite-3.3-2B-Instruct",
    "granite4": "ibm-granite-granite-4.0",
    "other": "HuggingFaceTB-SmolLM3-3B",
}
DIALECT_OF_FAMILY = {
    "gemma4": Gemma4Dialect(),
    "qwen3": TaggedJsonDialect(is_native=True),
    "qwen3.5": QwenXmlDialect(),
    "llama3": Llama3Dialect(),
    "lfm2": Lfm2Dialect(),
    "ministral": MistralDialect(has_ids=False, can_think=True),
    "mistral-small": MistralDialect(has_ids=True),
    "nemo": MistralListDialect(),
    "granite3": Granite3Dialect(),
    "granite4": TaggedJsonDialect(is_native=True),
    "other": TaggedJsonDialect(is_native=False),
}
MARKUP = [
    *("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[THINK]", "[/THINK]", "<|tool_call|>", "<|tool_call_start|>", "<|tool_call_end|>"),
]


class Outcome(NamedTuple):
    text: str
    calls: list[tuple[str, dict]]
    unwritten: str  # from where the grammar refused the text, or the answer ended
    reasoning: str
    is_in_call: bool
    has_ended: bool


def template_of(family):
    return shared(f"templates/{TEMPLATE_OF_FAMILY.get(family, family)}.jinja").read_text()


def tokenizer_of(family):
    return tokenizer_like("gemma-4") if "gemma" in family else _qwen2_with_markup()


@functools.cache
def _qwen2_with_markup():
    """It stands in for the vocabularies that are not at hand."""
    vocabulary = read_vocabulary(metadata_like("qwen2"))
    added = range(len(vocabulary.tokens), len(vocabulary.tokens) + len(MARKUP))
    update = {"tokens": vocabulary.tokens + MARKUP, "control_ids": (*vocabulary.control_ids, *added)}
    tokenizer = Tokenizer(vocabulary.model_copy(update=update))
    tokenizer.prepare()
    return tokenizer


@functools.cache
def compiler_of(family):
    compiler = GrammarCompiler(tokenizer_of(family), DIALECT_OF_FAMILY[family])
    if "gemma" not in family and family != "qwen3":
        compiler.vocabulary = compiler_of("qwen3").vocabulary
    return compiler


def tool(name, properties=None, **more):
    return {"function": {"name": name, "parameters": {"type": "object", "properties": properties or {}, **more}}}


def dictate(family, text, tools=(), **fields):
    tokenizer, compiler = tokenizer_of(family), compiler_of(family)
    request = Request(tools=tools, **fields if "messages" in fields else {"prompt": "hi", **fields})
    tools = () if request.tool_choice == "none" else request.tools
    constraint = Constraint(request, tools, tokenizer, compiler)
    parser = AnswerParser(compiler.dialect, request.stop, bool(tools), in_reasoning=False)
    if not tools and (withheld := withheld_tools(Conversation().continued(request))):
        parser.withhold(withheld)
    constraint.begin(parser)
    has_ended = False
    while text and not has_ended:
        allowed = constraint.allowed()
        starts = (tokenizer.encode(text[:length]) for length in range(min(len(text), 24), 0, -1))
        token = next((ids[0] for ids in starts if allowed is None or allowed[ids[0]]), None)
        if token is None:
            break
        text = text.encode()[len(tokenizer.piece(token)) :].decode()
        has_ended = constraint.take(token)
    stop = tokenizer.vocabulary.stop_ids[0]
    if not text and not has_ended and ((allowed := constraint.allowed()) is None or allowed[stop]):
        has_ended = constraint.take(stop)
    parser.finish()
    if has_ended:
        constraint.check_finished()
    assert "".join(piece.text for piece in parser.take_pieces() if piece.channel == "text") == parser.output["text"]
    calls = [(call.function.name, call.function.arguments) for call in parser.calls]
    return Outcome(parser.output["text"], calls, text, parser.output["reasoning"], parser.section == "call", has_ended)

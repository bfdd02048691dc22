"""Published vocabularies and our own, under random logits: a model that wants nothing but nonsense."""

import functools
import json

import jsonschema
import numpy as np
import pytest

from edge.api.errors import RequestError
from edge.api.messages import Message
from edge.api.request import Request
from edge.engine.sampler import Sampler
from edge.text.answer import AnswerParser
from edge.text.dialects.gemma4 import Gemma4Dialect
from edge.text.dialects.llama3 import Llama3Dialect
from edge.text.dialects.selection import dialect_of
from edge.text.dialects.tagged_json import TaggedJsonDialect
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.constraint import Constraint
from edge.text.prompt import PromptBuilder
from tests.support.outside import from_shared, shared
from tests.support.text import spelt, tokenizer_like

DIALECTS = {
    "gemma-4": Gemma4Dialect(),
    "qwen2": TaggedJsonDialect(is_native=True),
    "llama-bpe": Llama3Dialect(),
    "llama-spm": TaggedJsonDialect(is_native=False),
}
DIALECTS |= {f"own-{name}": dialect for name, dialect in DIALECTS.items()}
KIDS = {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}
ODD = {
    "type": "object",
    "$defs": {"tree": {"type": "object", "properties": {"kids": KIDS}}},
    "properties": {
        "a key: odd": {"const": {"x": [1, "two", None]}},
        "code": {"type": "string", "pattern": "^[A-Z]{2}/[0-9]$"},
        "short": {"type": ["string", "null"], "minLength": 1, "maxLength": 3},
        "pair": {"type": "array", "items": {"type": "integer", "minimum": -3, "maximum": 3},
                 "minItems": 2, "maxItems": 2},
        "tree": {"$ref": "#/$defs/tree"},
    },
    "required": ["a key: odd", "code", "pair", "tree"],
}  # fmt: skip
LAMP = {"name": "lamp", "parameters": {"properties": {"area": {"type": "string"}, "at": {"type": "array"}}}}
CALLS = {
    "gemma-4": '<|tool_call>call:lamp{area:<|"|>a:{b,"</tool_call><|"|>,at:[1,{on:true}]}<tool_call|>',
    "qwen2": '<tool_call>\n{"name": "lamp", "arguments": {"area": "a:{b,\\"</tool_call>", "at": [1, {"on": true}]}}'
             "\n</tool_call>",
    "llama-bpe": '{"name": "lamp", "parameters": {"area": "a:{b,\\"</tool_call>", "at": [1, {"on": true}]}}',
}  # fmt: skip
CALLS |= {f"own-{name}": call for name, call in CALLS.items()}


@functools.cache
def compiler_for(name):
    return GrammarCompiler(tokenizer_like(name), DIALECTS[name])


@functools.cache
def noise_for(name):
    """What closes a value is likely, so that answers end."""
    tokenizer = tokenizer_like(name)
    closers = [
        token
        for token in range(len(tokenizer.vocabulary.tokens))
        if tokenizer.piece(token) in (b'"', b",", b"]", b"}", b'<|"|>')
    ]
    return np.random.default_rng(0).standard_normal(2 * len(tokenizer.vocabulary.tokens), np.float32), closers


def start(name, in_reasoning=False, **fields):
    request = Request(prompt="hi", **fields)
    constraint = Constraint(request, request.tools or (), tokenizer_like(name), compiler_for(name))
    parser = AnswerParser(DIALECTS[name], request.stop, bool(request.tools), in_reasoning)
    constraint.begin(parser)
    return constraint, parser


def sample(name, seed, **fields):
    (constraint, parser), (noise, closers), rng = start(name, **fields), noise_for(name), np.random.default_rng(seed)
    sampler, size = Sampler(Request(prompt="hi", seed=seed, temperature=1)), len(noise) // 2
    for _ in range(2000):
        logits = noise[(at := rng.integers(size)) : at + size].copy()
        logits[closers] = rng.uniform(-1, 8, len(closers))
        if constraint.take((constraint.forced() or [sampler.sample(logits, (), constraint.allowed())])[0]):
            parser.finish()
            constraint.check_finished()
            return parser
    raise AssertionError("the answer did not end")


@pytest.mark.parametrize("name", from_shared(name for name in DIALECTS if not name.startswith("own-")))
def test_sampled_calls_keep_to_home_assistants_names_and_schemas(name):
    tools = json.loads(shared("home-assistant/request_llama_cpp.json").read_text())["tools"]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    for seed in range(50):
        choice = {"function": {"name": list(schemas)[seed % len(schemas)]}} if seed < 33 else "required"
        parser = sample(name, seed, tools=tools, tool_choice=choice)
        (call,) = parser.calls
        jsonschema.validate(call.function.arguments, schemas[call.function.name])
        assert parser.output["text"] == "" and choice in ("required", {"function": {"name": call.function.name}})


@pytest.mark.parametrize("name", DIALECTS)
def test_sampled_answers_and_calls_keep_to_an_odd_schema(name):
    tools = [{"function": {"name": "odd one", "parameters": ODD}}]
    for seed in range(10):
        jsonschema.validate(json.loads(sample(name, seed, schema=ODD, stop="x").output["text"]), ODD)
        jsonschema.validate(sample(name, seed, tools=tools, tool_choice="required").calls[0].function.arguments, ODD)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("before", ["Sure, ", "reasoning"])
def test_each_familys_own_call_passes_and_text_streams_before_it(name, before):
    constraint, parser = start(name, in_reasoning=before == "reasoning", tools=[{"function": LAMP}])
    tokenizer = tokenizer_like(name)
    for token in tokenizer.encode(before) + tokenizer.encode(CALLS[name]):
        assert (allowed := constraint.allowed()) is None or (
            allowed[token] and "".join(parser.output.values()) == before
        )
        assert not constraint.take(token)
    (call,) = parser.calls
    assert call.function.arguments == {"area": 'a:{b,"</tool_call>', "at": [1, {"on": True}]}
    assert constraint.allowed() is None and "".join(parser.output.values()) == before


def test_a_name_that_was_not_offered_cannot_be_written():
    constraint, _ = start("gemma-4", tools=[{"function": {"name": "intent__HassTurnOn"}}])
    tokenizer = tokenizer_like("gemma-4")
    constraint.take(tokenizer.markup_id("<|tool_call>"))
    assert spelt(tokenizer, constraint.forced()) == "call:intent__HassTurnOn{}<tool_call|>"


def test_a_schema_leaves_room_for_a_call():
    constraint, parser = start("gemma-4", tools=[{"function": LAMP}], schema={"type": "object"})
    tokenizer = tokenizer_like("gemma-4")
    assert constraint.allowed()[[tokenizer.encode("{")[0], tokenizer.markup_id("<|tool_call>")]].all()
    assert [constraint.take(token) for token in tokenizer.encode(CALLS["gemma-4"])][-1] and parser.calls


def test_what_no_grammar_can_hold_is_checked_afterwards():
    with pytest.raises(RequestError, match="non-unique"):
        sample(
            "qwen2",
            0,
            schema={"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True},
        )


@pytest.mark.parametrize("name", ["gemma-4", "qwen2"])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "nonsense"},
        {"enum": []},
        {"$ref": "#/absent"},
        {"$ref": "other.json"},
        {"type": "object", "properties": 3},
    ],
)
def test_a_bad_schema_is_refused_at_once_but_a_bad_tool_only_logged(name, schema, caplog):
    tools = [{"function": {"name": "f", "parameters": {"properties": {"x": schema}, "required": ["x"]}}}]
    with pytest.raises(RequestError, match="cannot hold the answer"):
        start(name, schema=schema)
    constraint, _ = start(name, tools=tools, tool_choice="required")
    assert constraint.allowed().any() and "tool 'f'" in caplog.text


def test_llamas_template_gets_one_call_to_a_message():
    template = (
        "{% for m in messages %}{% if m.role == 'tool' %}<|start_header_id|>ipython{% endif %}"
        "{{ m.tool_calls[0].function.name if m.tool_calls else m.content }} {% endfor %}"
    )
    calls = [{"function": {"name": name}} for name in ("first", "second")]
    history = [Message(role="user", content="go"), Message(role="assistant", tool_calls=calls)]
    assert isinstance(dialect_of(template), Llama3Dialect)
    tokenizer = tokenizer_like("llama-bpe")
    assert spelt(tokenizer, PromptBuilder(tokenizer, template).build(history).tokens).endswith("go first second ")

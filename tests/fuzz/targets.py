"""Each target gives its seeds, and a function that raises only for a fault of ours."""

import contextlib
import copy
import hashlib
import json
import math
import struct

import numpy as np
import safetensors.numpy

from boards.profile import find_board
from common.errors import UserError
from converters.architectures.registry import read_model
from converters.convert import convert
from converters.reading.model_file import open_model_file
from converters.sizing import size_from_header
from converters.vocabulary import read_chat_template, read_vocabulary
from edge.api.messages import Function, FunctionCall
from edge.api.parsing import decode_payload, parse_request
from edge.api.request import Request
from edge.engine.prefix_cache import file_format
from edge.engine.prefix_cache.files import PrefixFiles
from edge.home.house import read_house
from edge.http.fields import chat_fields, shared_fields
from edge.mqtt.events import ReplyEvent
from edge.runner.loading import load_runner
from edge.settings import load_settings
from edge.text.answer import AnswerParser
from edge.text.calls.toolbox import Toolbox
from edge.text.dialects.gemma4 import Gemma4Dialect
from edge.text.dialects.granite3 import Granite3Dialect
from edge.text.dialects.lfm2 import Lfm2Dialect
from edge.text.dialects.llama3 import Llama3Dialect
from edge.text.dialects.mistral import MistralDialect, MistralListDialect
from edge.text.dialects.qwen_xml import QwenXmlDialect
from edge.text.dialects.tagged_json import TaggedJsonDialect
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.constraint import Constraint
from edge.text.schemas.limits import Deadline
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions
from npu.footprint import ModelSize
from npu.targets import TARGETS as RUNTIMES
from npu.targets import open_executor
from power.meters.address import MeterAddress
from power.meters.meter import MeterContext
from power.meters.selection import DECODERS, open_meter
from tests.support.home import Model, Talk
from tests.support.house import system_text
from tests.support.meters import FRAMES, PLUG_MESSAGES
from tests.support.models import SHAPES, TinyModel

ODD_VALUES = [0, 1, -1, 2, 3, 7, 31, 32, 33, 64, 4096, 2**31, 2**63, 0.5, 1e39, math.nan, None, True, "", "x", [], {}]


def tiny_bundle(work, shape):
    convert(TinyModel(**SHAPES[shape]).endless().write(work / "model.gguf"), work / shape, find_board("generic"))
    return work / shape


def edited(tree, data):
    """Every three bytes replace or drop one value, so that most inputs get past the JSON parser."""
    tree, places, unseen = copy.deepcopy(tree), [], []
    unseen.append(tree)
    for node in unseen:
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            unseen += [node[key]] if isinstance(node[key], dict | list) else []
    for where, choice in struct.iter_unpack("<HB", data[: min(len(data) // 3, 4) * 3]):
        node, key = places[where % len(places)]
        if choice % 32 < len(ODD_VALUES):
            node[key] = copy.copy(ODD_VALUES[choice % 32])
        elif choice % 32 < 30:
            other, other_key = places[(where + choice) % len(places)]
            node[key] = copy.deepcopy(other[other_key] if isinstance(other, list) else other.get(other_key))
        elif isinstance(node, dict):
            node.pop(key, None)
    return tree


def gguf(work):
    files = [TinyModel(**shape).write(work / "model.gguf").read_bytes() for shape in SHAPES.values()]
    heads = [file[: file.rindex(b".weight") + 64] for file in files]

    def attempt(data):
        index = data[0] % len(files) if data else 0
        (work / "input.gguf").write_bytes(data[1:] + files[index][len(heads[index]) :])
        with contextlib.suppress(UserError):
            size_from_header(work / "input.gguf", RUNTIMES["cpu"]).footprint(4096, "f16")
            model = open_model_file(work / "input.gguf")
            read_model(model)
            Tokenizer(read_vocabulary(model.metadata)).encode("hello, Küche")
            read_chat_template(model.metadata)

    return [bytes([index]) + head for index, head in enumerate(heads)], attempt


def manifest(work):
    """What is accepted is also run, since the kernels trust the sizes."""
    folders = [tiny_bundle(work, shape) for shape in ("shared-kv", "experts")]
    texts = [(folder / "manifest.json").read_bytes() for folder in folders]

    def attempt(data):
        kind, data = data[0] if data else 0, data[1:]
        text = data if kind & 2 else json.dumps(edited(json.loads(texts[kind & 1]), data)).encode()
        (folders[kind & 1] / "manifest.json").write_bytes(text)
        with contextlib.suppress(UserError), np.errstate(all="ignore"):
            bundle = open_bundle(folders[kind & 1])
            ModelSize.of(bundle).footprint(bundle.manifest.context, "f16")
            open_executor(bundle, ExecutorOptions(context=32, chunk=8, cores=(0,))).run(Batch([1, 2, 3], [2]))

    return [b"\0abc", b"\1abcdef", b"\2" + texts[0]], attempt


def prefixes(work):
    """The checksum is made right, and the runner must then still answer."""
    bundle = open_bundle(tiny_bundle(work, "shared-kv"))
    runner = load_runner(bundle, load_settings(environment={}, threads=1))
    request = Request(prompt="hi", system="you run a house and keep its secrets", max_tokens=2)
    saved = PrefixFiles(
        work / "saved", 10**8, runner.engine.live.cache, runner.engine.executor.memory, bundle.identity, "f16"
    )
    for _ in range(2):
        runner.answer(request)
    saved.save_shared()
    (path,) = (work / "saved").iterdir()
    sound = path.read_bytes()[len(file_format.FIRST_LINE) + file_format.DIGEST_BYTES :]
    arrays, head_bytes = safetensors.numpy.load(sound), 8 + int.from_bytes(sound[:8], "little")

    def attempt(data):
        kind, data = data[0] % 3 if data else 0, data[1:]
        body = data + sound[head_bytes:]
        if kind == 1:
            header = json.dumps(edited(json.loads(arrays["header"].tobytes()), data)).encode()
            body = safetensors.numpy.save(arrays | {"header": np.frombuffer(header, np.uint8)})
        elif kind == 2:
            cut = dict(sorted(arrays.items()))
            for name, length in zip(cut, data, strict=False):
                whole = cut[name]
                cut[name] = np.ascontiguousarray(whole[:, :length] if whole.ndim == 3 else whole[: 2 * length])
            body = safetensors.numpy.save(cut)
        path.write_bytes(file_format.FIRST_LINE + hashlib.sha256(body).digest() + body)
        runner.engine.live.reset()
        runner.engine.live.cache.clear()
        saved.load(with_conversations=True)
        if runner.engine.live.cache.nbytes:
            runner.answer(request)

    return [b"\0" + sound[:head_bytes], b"\1abc", b"\2" + b"\xff" * len(arrays)], attempt


def calls(work):
    """A call that is read, in a dialect's form or as text, must also be fit to send."""
    dialects = [Gemma4Dialect(), TaggedJsonDialect(is_native=True), Llama3Dialect(), QwenXmlDialect(), Lfm2Dialect()]
    dialects += [MistralDialect(has_ids=True), MistralListDialect(), Granite3Dialect()]
    parameters = {"properties": {"level": {"type": "array"}, "room": {"type": "string"}}, "additionalProperties": True}
    toolbox = Toolbox([Function(name=name, parameters=parameters) for name in ("lamp", "set_lamp")], Deadline())

    def attempt(data):
        for dialect in dialects:
            parser = AnswerParser(dialect, ["END"], True, False)
            parser.offer(toolbox)
            with contextlib.suppress(UserError):
                parser.feed(data[:-5])
                parser.feed(data[-5:])
                parser.end()
                if parser.section == "call":
                    parser.end_call()
            ReplyEvent(event_type="done", id=1, node="box", tool_calls=parser.calls).model_dump_json()
            json.dumps([each.function.arguments for each in parser.calls], allow_nan=False)
        with contextlib.suppress(UserError):
            parse_request(decode_payload(data)).model_dump_json()
        with contextlib.suppress(UserError):
            fields = decode_payload(data)
            parse_request(chat_fields(fields) | shared_fields(fields)).model_dump_json()

    call = '{"name": "lamp", "arguments": {"on": true, "level": [1.5e3, -2, null], "room": "K\\u00fcche"}}'
    seeds = [
        '<|tool_call>call:lamp{on:true,level:[1.5e3,-2,null],room:<|"|>hall<|"|>,more:{a:{}}}<tool_call|>',
        f"<think>hm</think>ok<tool_call>\n{call}\n</tool_call>",
        call.replace("arguments", "parameters"),
        "Sure.\n```python\n[set_lamp(room='hall', level=[1, None]), lamp()]\n```\nset_lamp room: hall level: 2",
        *(dialect.write_call(FunctionCall(**json.loads(call))) for dialect in dialects),
        '{"tools": [{"name": "a"}], "tool_choice": {"type": "any"}, "options": {"stop": [""]}, "reasoning": {}}',
        f'{{"messages": [{{"role": "assistant", "tool_calls": [{{"function": {call}}}]}}], "seed": "1", "stop": "x"}}',
    ]
    return [seed.encode() for seed in seeds], attempt


def schemas(work):
    """Any schema is refused as an answer's, or compiles; as a tool's it always compiles, and walking it ends well."""
    tokenizer = Tokenizer(open_bundle(tiny_bundle(work, "llama")).vocabulary())
    dialects = [Gemma4Dialect(), TaggedJsonDialect(is_native=True), QwenXmlDialect(), Lfm2Dialect()]
    compilers = [GrammarCompiler(tokenizer, dialect) for dialect in dialects]
    properties = {
        "text": {"type": ["string", "null"], "pattern": "^(?!x)[a-c/]{1,3}$|\\d", "minLength": 1, "format": "date"},
        "number": {"type": "number", "minimum": -2.5, "exclusiveMaximum": 30, "multipleOf": 0.25},
        "list": {"type": "array", "prefixItems": [{"const": [1]}], "items": {"$ref": "#/$defs/a"}, "maxItems": 3},
        "map": {"patternProperties": {"^a": {"enum": ["x", "", 1]}}, "additionalProperties": False},
        "type": {"allOf": [{"anyOf": [{"type": "integer"}, {"$ref": "#"}]}, {"not": {"const": 1}}]},
    }
    seed = {"properties": properties, "required": list(properties), "$defs": {"a": {"oneOf": [{"type": "boolean"}]}}}

    def attempt(data):
        kind, data = data[0] if data else 0, data[1:]
        compiler, rng = compilers[kind % len(compilers)], np.random.default_rng(list(data[:8]))
        try:
            schema = json.loads(data) if kind & 8 else edited(seed, data)
            tools = [{"function": {"name": "f", "parameters": schema}}]
            asked = {"schema": schema} if kind & 4 else {"tools": tools, "tool_choice": "required"}
            request = parse_request({"prompt": "x", **asked})
        except (ValueError, RecursionError, UserError):
            return
        compiler.dialect.reshape([], [tool.model_dump() for tool in request.tools or ()], think=False)
        try:
            constraint = Constraint(request, request.tools or (), tokenizer, compiler)
        except UserError:
            assert not request.tools
            return
        constraint.begin(AnswerParser(compiler.dialect, (), bool(request.tools), False))
        with contextlib.suppress(UserError):
            for _ in range(400 * (constraint.allowed() is not None)):
                if constraint.take(int(rng.choice(np.flatnonzero(constraint.allowed())))):
                    constraint.check_finished()
                    break

    return [*(bytes([kind]) for kind in range(8)), b"\x09" + json.dumps(seed).encode()], attempt


def meters(work):
    """A decoder must give the same watts wherever its input is cut."""
    addresses = [*map(MeterAddress, DECODERS), MeterAddress("lines?column=2"), MeterAddress("pzem004t?address=0xF8")]

    def attempt(data):
        for address in addresses:
            whole, pieces = (DECODERS[address.kind](address) for _ in range(2))
            watts = whole.feed(data)
            assert watts == pieces.feed(data[: len(data) // 3]) + pieces.feed(data[len(data) // 3 :])
            assert all(map(math.isfinite, watts))
        plug = open_meter("mqtt:plug", MeterContext(subscribe=lambda topic, hear: hear(data)))
        assert (reading := plug.read()) is None or (math.isfinite(reading.joules) and reading.watts >= 0)

    messages = [message.encode() for message, _ in PLUG_MESSAGES]
    return [*(frame for frame, _ in FRAMES.values()), b"\n1,2.5 mW;3\n", *messages], attempt


def house(work):
    """The input is a system text, a request, and the model's line for it. Every call must reach an entity."""

    def attempt(data):
        system, said, line = (*data.decode(errors="ignore").split("\0"), "", "")[:3]
        talk = Talk(system or "x")
        for text in (said, "yes"):
            reply = talk.ask(text, Model({line: 0.5}))
            json.dumps([reply.text, *(call.arguments for call in reply.calls)], ensure_ascii=False).encode()
            names = {name for entity in read_house(system).entities for name in entity.names}
            assert all(call.arguments.get("name") in (None, *names) for call in reply.calls if "Timer" not in call.name)

    meanings = [
        "Hall Light: turn on; Front Door: unlock",
        "Left Blind: set to 30 percent in 5 minutes",
        "Chores: add eggs",
    ]
    quoted = ["'Tom''s lamp' | light | \"K\\xFCche\"", "A long\n    name | fan | 客厅"]
    texts = [system_text(room="Hall (floor One)"), system_text(quoted)]
    return [f"{text}\0{meaning}\0{meaning}".encode() for text in texts for meaning in meanings], attempt


TARGETS = {target.__name__: target for target in (gguf, manifest, prefixes, calls, schemas, meters, house)}

"""Turns tools and schemas into llguidance's matchers."""

import functools
import json
import logging
from collections.abc import Callable, Sequence

import llguidance
import numpy as np
from llguidance import LLMatcher

from edge.api.errors import RequestError
from edge.api.messages import Function
from edge.text.calls.scanner import VERBATIM_QUOTES
from edge.text.calls.toolbox import ANY_ARGUMENTS, OfferedTool, Toolbox
from edge.text.dialects.dialect import Dialect
from edge.text.grammar.lark import Lark
from edge.text.grammar.values import JSON, SPACE, Notation, Values, escaped
from edge.text.schemas.limits import Deadline, SchemaError
from edge.text.schemas.reading import Node, Schema, read_schema
from edge.text.schemas.shapes import Shape, shape_of, without_patterns
from edge.text.tokenizer import Tokenizer
from npu.arrays import Flags

log = logging.getLogger(__name__)
CACHED_TOOL_SETS = 4
CACHED_MATCHERS = 8  # for each set
WRITTEN = Notation(quotes=('"', "'", *VERBATIM_QUOTES), has_python_words=True, is_free=True)
# A house has thousands of alternatives, and each is an item of the parser until a name rules it out.
LIMITS = llguidance.LLParserLimits(
    max_items_in_row=100_000, step_max_items=2_000_000, step_lexer_fuel=2_000_000, initial_lexer_fuel=10_000_000
)


class _Vocabulary:
    """Our tokenizer, as llguidance reads one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        vocabulary = tokenizer.vocabulary
        self.tokens = [tokenizer.piece(token) for token in range(len(vocabulary.tokens))]
        self.special_token_ids = list(vocabulary.control_ids)
        self.bos_token_id = vocabulary.bos_id
        self.eos_token_id = (*vocabulary.stop_ids, *vocabulary.control_ids, 0)[0]
        self._tokenizer = tokenizer

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode_plain(text.decode(), is_continuation=True)


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer, dialect: Dialect) -> None:
        self.dialect = dialect
        self._tokenizer = tokenizer
        self._tool_sets: dict[str, CallGrammars] = {}

    @functools.cached_property
    def vocabulary(self) -> llguidance.LLTokenizer:
        """At first use, since it takes a second and over 100 MB for a large one."""
        wrapper = llguidance.TokenizerWrapper(_Vocabulary(self._tokenizer))
        return llguidance.LLTokenizer(wrapper, eos_token=list(self._tokenizer.vocabulary.stop_ids) or None)

    def for_answer(self, source: Node) -> tuple[Schema, LLMatcher]:
        """Required keys keep the schema's order, since a schema may ask for a reason before a verdict."""

        def matcher(shape: Shape) -> LLMatcher:
            return self.compile(lambda lark: Values(lark, JSON, keeps_required_order=True).value(shape), deadline)

        deadline = self.deadline()
        try:
            schema = read_schema(source, deadline)
            if schema.faults:
                raise SchemaError(schema.faults[0])
            shape = shape_of(schema, deadline)
            try:
                return schema, matcher(shape)
            except SchemaError:
                return schema, matcher(without_patterns(shape))
        except (SchemaError, RecursionError) as fault:
            raise RequestError("invalid_request", f"cannot hold the answer to `schema`: {fault}", str(fault)) from None

    def for_tools(self, functions: Sequence[Function]) -> "CallGrammars":
        """Clients offer the same tools again and again, so the last few sets are kept."""
        key = json.dumps([(function.name, function.accepted_parameters) for function in functions])
        grammars = self._tool_sets.pop(key, None) or CallGrammars(self, Toolbox(functions, self.deadline()))
        self._tool_sets[key] = grammars
        if len(self._tool_sets) > CACHED_TOOL_SETS:
            del self._tool_sets[next(iter(self._tool_sets))]
        return grammars

    def tokens_beginning_with(self, characters: str) -> Flags:
        """Those whose first character, after any white space, is one of these."""

        def mask(regex: str) -> Flags:
            return self.unpacked(LLMatcher(self.vocabulary, LLMatcher.grammar_from_regex(regex)).compute_bitmask())

        if not characters:
            return np.zeros(len(self._tokenizer.vocabulary.tokens), bool)
        return mask(rf"\s*[{escaped(characters)}](?s:.*)") & ~mask(r"\s+")

    def unpacked(self, bitmask: bytes) -> Flags:
        count = len(self._tokenizer.vocabulary.tokens)
        return np.unpackbits(np.frombuffer(bitmask, np.uint8), count=count, bitorder="little").view(bool)

    def deadline(self) -> Deadline:
        """Starts once the vocabulary is ready, which is no schema's fault."""
        _ = self.vocabulary
        return Deadline()

    def compile(self, start: Callable[[Lark], str], deadline: Deadline) -> LLMatcher:
        """Raises SchemaError."""
        lark = Lark(self._tokenizer.markup_id, deadline)
        grammar = LLMatcher.grammar_from_lark(lark.finish(start(lark)))
        matcher = LLMatcher(self.vocabulary, grammar, log_level=0, limits=LIMITS)
        if fault := matcher.get_error():
            raise SchemaError(f"{fault.splitlines()[0]:.200}")
        return matcher


class CallGrammars:
    """The grammars of one set of tools, each compiled at its first use. Every method returns a fresh matcher."""

    def __init__(self, compiler: GrammarCompiler, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self._compiler = compiler
        self._matchers: dict[object, LLMatcher] = {}

    def native(self, with_opening: bool, is_single: bool) -> LLMatcher:
        """For the dialect's own form, up to its closing marker."""
        dialect = self._compiler.dialect

        def start(lark: Lark, shapes: dict[str, Shape]) -> str:
            body = lark.rule(*(dialect.call_grammar(lark, name, shape) for name, shape in shapes.items()))
            if dialect.lists_calls:
                more = "" if is_single else f"({lark.text(', ')} {body})*"
                body = f"{lark.text('[')} {body} {more} {lark.text(']')}"
            opening, closing = map(lark.marker, dialect.call)
            return f"{opening if with_opening else ''} {body} {closing}"

        return self._matcher((with_opening, is_single and dialect.lists_calls), start, self.toolbox.tools)

    def written(self, name: str) -> LLMatcher:
        """For a name that begins with `name`, and then its arguments in braces or as Python writes them."""

        def start(lark: Lark, shapes: dict[str, Shape]) -> str:
            values = Values(lark, WRITTEN)
            heads = (lark.terminal(f"{lark.text(each)} {SPACE}") for each in shapes)
            tails = (f"({values.value(shape)} | {values.keyword_arguments(shape)})" for shape in shapes.values())
            call = lark.rule(*map(" ".join, zip(heads, tails, strict=True)))
            return f"{call} {lark.terminal('/(?s:.+)/')}?"  # the token that ends the arguments may run past them

        tools = {each: tool for each, tool in self.toolbox.spellings.items() if each.startswith(name)}
        return self._matcher(name, start, tools)

    def _matcher(
        self, key: object, start: Callable[[Lark, dict[str, Shape]], str], tools: dict[str, OfferedTool]
    ) -> LLMatcher:
        def compiled(shapes: dict[str, Shape], deadline: Deadline) -> LLMatcher:
            return self._compiler.compile(lambda lark: start(lark, shapes), deadline)

        def strictest(name: str, shape: Shape, deadline: Deadline) -> Shape:
            for candidate in (shape, without_patterns(shape)):
                try:
                    compiled({name: candidate}, deadline)
                    return candidate
                except SchemaError as fault:
                    log.warning("the grammar of the tool %.80r is loosened: %s", name, fault)
            return ANY_ARGUMENTS

        if key not in self._matchers:
            if len(self._matchers) == CACHED_MATCHERS:
                del self._matchers[next(reversed(self._matchers))]  # the first is the native one, which all need
            shapes = {name: tool.shape for name, tool in tools.items()}
            try:
                self._matchers[key] = compiled(shapes, Deadline())
            except SchemaError:
                deadline = Deadline()
                try:
                    shapes = {name: strictest(name, shape, deadline.share()) for name, shape in shapes.items()}
                    self._matchers[key] = compiled(shapes, Deadline())
                except SchemaError as fault:
                    log.warning("the tools' grammar holds only their names: %s", fault)
                    self._matchers[key] = compiled(dict.fromkeys(shapes, ANY_ARGUMENTS), Deadline())
        return self._matchers[key].deep_copy()

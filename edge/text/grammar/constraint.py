"""Constrained decoding: text is free, and a tool call or a structured answer follows its grammar."""

import json
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher

from edge.api.errors import RequestError
from edge.api.messages import Tool
from edge.api.request import Request
from edge.text.answer import AnswerParser
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.schemas import closed, violation
from edge.text.tokenizer import Tokenizer
from npu.arrays import Flags


class _Grammar(NamedTuple):
    matcher: LLMatcher
    is_call: bool


class Constraint:
    """Masks one answer's tokens and feeds its parser. A bad schema is refused here, before the prefill."""

    def __init__(
        self, request: Request, tools: tuple[Tool, ...], tokenizer: Tokenizer, compiler: GrammarCompiler
    ) -> None:
        self._tokenizer = tokenizer
        self._compiler = compiler
        self._schema = None if request.forces_call else request.output_schema
        self._functions = {tool.function.name: tool.function for tool in tools}
        chosen = [each for name, each in self._functions.items() if request.chosen_tool in (None, name)]
        if request.forces_call and not chosen:
            raise RequestError("invalid_request", "`tool_choice` asks for a tool that `tools` does not offer")
        self._whole: list[_Grammar] = []  # one of these must match the whole answer
        if self._schema is not None:
            self._whole.append(_Grammar(compiler.for_schema(self._schema), is_call=False))
        if request.forces_call or (self._whole and chosen):
            self._whole.append(_Grammar(compiler.for_call(chosen, with_opening=True), is_call=True))
        self._call = compiler.for_call(chosen, with_opening=False) if chosen else None
        self._active: list[_Grammar] = []
        self._is_last = False  # the answer ends with the active grammar

    def begin(self, parser: AnswerParser) -> None:
        self._parser = parser
        self._follow_parser()

    def allowed(self) -> Flags | None:
        """None while any token is."""
        if not self._active:
            return None
        masks = [np.frombuffer(grammar.matcher.compute_bitmask(), np.uint8) for grammar in self._active]
        self._check()
        count = len(self._tokenizer.vocabulary.tokens)
        return np.unpackbits(np.bitwise_or.reduce(masks), count=count, bitorder="little").view(bool)

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        return self._active[0].matcher.compute_ff_tokens() if len(self._active) == 1 else []

    def take(self, token: int) -> bool:
        """Returns whether the answer has ended."""
        tokenizer, parser = self._tokenizer, self._parser
        if token in tokenizer.vocabulary.stop_ids:
            return True
        if not self._active:
            if token not in tokenizer.control_ids or parser.reads_markup(tokenizer.vocabulary.tokens[token]):
                parser.feed(tokenizer.piece(token))
            self._follow_parser()
            return parser.stopped
        fitting = (each for each in self._active if len(self._active) == 1 or each.matcher.validate_tokens([token]))
        self._active = [grammar := next(fitting)]
        grammar.matcher.consume_token(token)
        self._check()
        parser.feed_constrained(tokenizer.piece(token), grammar.is_call)
        if not grammar.matcher.is_stopped():
            return False
        self._active = []
        if grammar.is_call:
            call = parser.end_call()
            if fault := violation(call.arguments, closed(self._functions[call.name].parameters)):
                raise RequestError("tool_call", f"the call of {call.name} breaks its schema: {fault}; ask again")
        return self._is_last

    def check_finished(self) -> None:
        """For an answer that the model ended."""
        if self._parser.calls:
            return
        if self._whole:
            raise RequestError("schema", "the model stopped while it was still reasoning; ask again")
        if self._schema is not None and (fault := violation(json.loads(self._parser.output["text"]), self._schema)):
            raise RequestError("schema", f"the answer breaks the schema: {fault}; ask again")

    def _follow_parser(self) -> None:
        parser = self._parser
        if parser.section == "call" and self._call:
            matcher = self._call.deep_copy()
            overshoot = self._compiler.vocabulary.tokenize_str(parser.held)  # of the token that ended the marker
            if matcher.validate_tokens(overshoot) == len(overshoot):
                matcher.consume_tokens(overshoot)
            else:
                parser.held = ""
            self._active, self._is_last, self._whole = [_Grammar(matcher, is_call=True)], bool(self._whole), []
        elif parser.section == "text" and self._whole:
            self._active, self._is_last, self._whole, parser.held = self._whole, True, [], ""

    def _check(self) -> None:
        for grammar in self._active:
            if fault := grammar.matcher.get_error():
                raise RequestError("schema", f"the grammar failed: {fault.splitlines()[0]:.200}; simplify the schema")

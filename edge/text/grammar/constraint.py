"""Constrained decoding: text is free, and a tool call or a structured answer follows its grammar."""

import functools
import json
from typing import Literal, NamedTuple

import numpy as np
from llguidance import LLMatcher

from edge.api.errors import RequestError
from edge.api.messages import Tool
from edge.api.request import Request
from edge.text.answer import AnswerParser
from edge.text.grammar.after_result import AfterResult
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.healing import Healing
from edge.text.schemas.validation import violation
from edge.text.tokenizer import Tokenizer
from npu.arrays import Flags

MAX_REPEATS = 2  # of one call; a model that writes it once more is in a loop


class _Grammar(NamedTuple):
    matcher: LLMatcher
    kind: Literal["answer", "call", "written call"]


class Constraint:
    """Masks one answer's tokens and feeds its parser. A bad schema is refused here, before the prefill."""

    def __init__(
        self, request: Request, tools: tuple[Tool, ...], tokenizer: Tokenizer, compiler: GrammarCompiler
    ) -> None:
        self._tokenizer = tokenizer
        self._compiler = compiler
        chosen = [tool.function for tool in tools if request.chosen_tool in (None, tool.function.name)]
        if request.forces_call and not chosen:
            raise RequestError("invalid_request", "`tool_choice` asks for a tool that `tools` does not offer")
        self._calls = compiler.for_tools(chosen) if chosen else None
        self._is_single = not request.parallel_tool_calls
        follows_result = bool(request.messages) and request.messages[-1].role == "tool"
        self._after_result = AfterResult(request.messages) if follows_result else None
        self._first_tokens = self._after_result.first_tokens(tokenizer, compiler) if self._after_result else None
        self._schema = None
        self._whole: list[_Grammar] = []  # one of these must match the whole answer
        if request.output_schema is not None and not request.forces_call:
            self._schema, matcher = compiler.for_answer(request.output_schema)
            self._whole.append(_Grammar(matcher, "answer"))
        if self._calls and (request.forces_call or self._whole):
            self._whole.insert(0, _Grammar(self._calls.native(with_opening=True, is_single=True), "call"))
        self._active: list[_Grammar] = []
        self._undecided = b""  # what more than one of the active grammars has matched
        self._is_last = False  # the answer ends with the active grammar
        self._steered_name = ""

    def begin(self, parser: AnswerParser, healing: Healing | None = None) -> None:
        self._parser, self._healing = parser, healing
        if self._calls:
            parser.offer(self._calls.toolbox, follows_result=bool(self._after_result))
        self._follow_parser()

    def allowed(self) -> Flags | None:
        """None while any token is."""
        parser = self._parser
        if self._healing and self._healing.owed:
            return self._healing.allowed()
        if not self._active:
            has_begun = parser.section != "text" or parser.output["text"] or parser.held or parser.calls
            return None if has_begun else self._first_tokens
        masks = [self._compiler.unpacked(grammar.matcher.compute_bitmask()) for grammar in self._active]
        self._check()
        return functools.reduce(np.logical_or, masks)

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        return self._active[0].matcher.compute_ff_tokens() if len(self._active) == 1 else []

    def take(self, token: int) -> bool:
        """Returns whether the answer has ended."""
        tokenizer, parser = self._tokenizer, self._parser
        count = len(parser.calls)
        has_ended = token in tokenizer.vocabulary.stop_ids
        if has_ended:
            parser.end()
        elif self._healing and self._healing.owed:
            parser.feed(self._healing.take(token))
        elif self._active:
            has_ended = self._take_constrained(token)
        elif token not in tokenizer.control_ids or parser.reads_markup(tokenizer.vocabulary.tokens[token]):
            parser.feed(tokenizer.piece(token))
        if len(parser.calls) > count:
            self._steered_name = ""
            has_ended |= self._has_enough_calls()
        if not (has_ended or parser.stopped or self._active):
            self._follow_parser()
        return has_ended or parser.stopped

    def check_finished(self) -> None:
        """For an answer that the model ended."""
        if self._parser.calls:
            return
        if self._whole:
            raise RequestError("schema", "the model stopped while it was still reasoning; ask again")
        if self._schema is not None and (fault := violation(json.loads(self._parser.output["text"]), self._schema)):
            raise RequestError("schema", f"the answer breaks the schema: {fault}; ask again", fault)

    def _take_constrained(self, token: int) -> bool:
        if len(self._active) > 1:
            self._active = [each for each in self._active if each.matcher.validate_tokens([token])]
        for each in self._active:
            each.matcher.consume_token(token)
        self._check()
        grammar = self._active[0]
        self._undecided += self._tokenizer.piece(token)
        is_stopped = grammar.matcher.is_accepting() if grammar.kind == "written call" else grammar.matcher.is_stopped()
        if len(self._active) > 1 and not is_stopped:
            return False
        data, self._undecided = self._undecided, b""
        if is_stopped:
            self._active = []
        if grammar.kind == "written call":
            self._parser.feed(data)
            return False
        self._parser.feed_constrained(data, is_call=grammar.kind == "call")
        if is_stopped and grammar.kind == "call":
            self._parser.end_call()
        return is_stopped and self._is_last

    def _has_enough_calls(self) -> bool:
        """Cuts the calls down to what was asked for, and what the model meant."""
        calls, after = self._parser.calls, self._after_result
        has_spoken = bool(self._parser.output["text"])
        if after and (has_spoken or after.is_looping) and calls[-1].function in after.answered and not self._is_last:
            del calls[-1]  # the model has its result already
            return True
        if self._is_single or self._is_last:
            del calls[1:]
            return True
        functions = [call.function for call in calls]
        if all(functions.count(function) <= MAX_REPEATS for function in functions):
            return False
        calls[:] = [call for at, call in enumerate(calls) if call.function not in functions[:at]]
        return True

    def _follow_parser(self) -> None:
        parser = self._parser
        if parser.section == "text" and self._whole:
            self._active, self._is_last, self._whole, parser.held = self._whole, True, [], ""
        elif parser.section == "call" and self._calls:
            self._is_last, self._whole = self._is_last or bool(self._whole), []
            if not (written := parser.written):
                matcher = self._calls.native(with_opening=False, is_single=self._is_single or self._is_last)
                if not self._catch_up(matcher, parser.held):  # what the token that ended the marker had beyond it
                    parser.held = ""
                self._active = [_Grammar(matcher, "call")]
            elif written.arguments_at is not None and written.name != self._steered_name:
                self._steered_name = written.name
                if written.name in self._calls.toolbox.spellings:
                    matcher = self._calls.written(written.name)
                    # A call that has already left the grammar is read leniently instead, and then checked.
                    if self._catch_up(matcher, written.name + parser.held[written.arguments_at :]):
                        self._active = [] if matcher.is_accepting() else [_Grammar(matcher, "written call")]

    def _catch_up(self, matcher: LLMatcher, text: str) -> bool:
        tokens = self._compiler.vocabulary.tokenize_str(text)
        return matcher.validate_tokens(tokens) == len(tokens) and matcher.consume_tokens(tokens)

    def _check(self) -> None:
        for grammar in self._active:
            if fault := grammar.matcher.get_error():
                cause = fault.splitlines()[0][:200]
                raise RequestError("schema", f"the grammar failed: {cause}; simplify the schema", cause)

"""Turns tools and schemas into llguidance's matchers."""

import functools
from collections.abc import Callable, Sequence

import llguidance
from llguidance import LLMatcher

from edge.api.errors import RequestError
from edge.api.messages import Function
from edge.text.dialects.dialect import Dialect
from edge.text.grammar.lark import Lark, Schema
from edge.text.grammar.schemas import closed
from edge.text.tokenizer import Tokenizer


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
        self._tokenizer = tokenizer
        self._dialect = dialect

    @functools.cached_property
    def vocabulary(self) -> llguidance.LLTokenizer:
        """At first use, since it takes a second and over 100 MB for a large one."""
        wrapper = llguidance.TokenizerWrapper(_Vocabulary(self._tokenizer))
        return llguidance.LLTokenizer(wrapper, eos_token=list(self._tokenizer.vocabulary.stop_ids) or None)

    def for_schema(self, schema: Schema) -> LLMatcher:
        return self._compile("`schema`", lambda lark: lark.json(schema))

    def for_call(self, functions: Sequence[Function], with_opening: bool) -> LLMatcher:
        def start(lark: Lark) -> str:
            opening, closing = self._dialect.call
            calls = [self._dialect.call_grammar(lark, each.name, closed(each.parameters)) for each in functions]
            return f"{lark.marker(opening) if with_opening else ''} {lark.rule(*calls)} {lark.marker(closing)}"

        return self._compile("a tool's `parameters`", start)

    def _compile(self, what: str, start: Callable[[Lark], str]) -> LLMatcher:
        lark = Lark(self._tokenizer.markup_id)
        try:
            matcher = LLMatcher(self.vocabulary, LLMatcher.grammar_from_lark(lark.finish(start(lark))), log_level=0)
            fault = matcher.get_error()
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            fault = f"it is no sound JSON schema ({error})"
        if fault:
            raise RequestError("invalid_request", f"cannot hold the answer to {what}: {fault.splitlines()[0]:.200}")
        return matcher

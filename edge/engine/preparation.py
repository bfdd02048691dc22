"""Renders a request's prompt and compiles its grammars, with what its house adds to them."""

import logging
from typing import NamedTuple

from edge.api.messages import Tool
from edge.api.request import Request
from edge.engine import weighing
from edge.engine.conversations import Conversation
from edge.engine.options import EngineOptions
from edge.home.hold import Hold, hold_to_house
from edge.text.answer import AnswerParser
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.constraint import Constraint
from edge.text.prompt import Prompt, PromptBuilder
from edge.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    conversation: Conversation
    tools: tuple[Tool, ...]
    hold: Hold | None
    prompt: Prompt
    weighs: bool


class Preparer:
    def __init__(self, tokenizer: Tokenizer, template: str, options: EngineOptions, context: int) -> None:
        self._tokenizer = tokenizer
        self._options = options
        self._context = context
        self._prompts = PromptBuilder(tokenizer, template, options.volatile_lines)
        self.dialect = self._prompts.dialect
        self.grammars = GrammarCompiler(tokenizer, self.dialect)

    def constrain(
        self, request: Request, tools: tuple[Tool, ...], in_reasoning: bool
    ) -> tuple[Constraint, AnswerParser]:
        constraint = Constraint(request, tools, self._tokenizer, self.grammars)
        parser = AnswerParser(self._prompts.dialect, request.stop, bool(tools), in_reasoning, request.raw)
        constraint.begin(parser)
        return constraint, parser

    def prepare(self, request: Request, history: Conversation) -> Prepared:
        if request.raw:
            return Prepared(Conversation(), (), None, self._prompts.build_raw(request.prompt or ""), weighs=False)
        conversation = history.continued(request, self._options.system)
        tools = () if request.tool_choice == "none" else conversation.tools
        hold = hold_to_house(conversation.messages, tools) if self._options.home else None
        is_free = not request.forces_call and request.output_schema is None
        prompt, has_examples = self._render(conversation, tools, request.think and is_free, hold)
        return Prepared(conversation, tools, hold, prompt, weighs=has_examples and is_free)

    def _render(
        self, conversation: Conversation, tools: tuple[Tool, ...], think: bool, hold: Hold | None
    ) -> tuple[Prompt, bool]:
        """Also returns whether the prompt has the house's example turn."""
        build = self._prompts.build_rolled if conversation.is_rolled else self._prompts.build
        if hold and self._options.home_examples != "off":
            prompt = build(conversation.messages, tools, think, hold.examples())
            needed = prompt.turn_starts[0] + len(prompt.tokens) - prompt.turn_starts[-1] + weighing.ROOM
            if needed <= self._context or self._options.home_examples == "on":
                return prompt, True
            log.warning("commands are not weighed, since the house's examples need a context of %d", needed)
        return build(conversation.messages, tools, think), False

"""The one request type, which every front end translates into."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from edge.api.messages import Message, Payload, Tool
from edge.api.pictures import Picture

DEFAULT_MAX_TOKENS = 1024
MAX_ANSWER_TOKENS = 1 << 20
MAX_MESSAGES = 4096
MAX_TOOLS = 256
MAX_STOPS = 32

Name = Annotated[str, Field(min_length=1, max_length=256)]
Priority = Literal["interactive", "normal", "background"]  # the most urgent first
RequestId = StrictInt | Name


class ChosenFunction(Payload):
    name: str


class ToolChoice(Payload):
    type: Literal["function"] = "function"
    function: ChosenFunction


class Request(Payload):
    prompt: str | None = None
    images: tuple[Picture, ...] = Field((), exclude_if=lambda images: not images)  # they go before the prompt
    messages: tuple[Message, ...] = Field((), max_length=MAX_MESSAGES)
    id: RequestId | None = None
    system: str | None = None
    conversation: Name | None = None
    max_tokens: int | None = Field(None, ge=1, le=MAX_ANSWER_TOKENS)
    temperature: float = Field(0.7, ge=0, le=100)
    top_p: float = Field(0.95, ge=0, le=1)
    top_k: int = Field(40, ge=0)
    min_p: float = Field(0.0, ge=0, le=1)
    repeat_penalty: float = Field(1.0, ge=0.01, le=100)
    presence_penalty: float = Field(0.0, ge=-100, le=100)
    frequency_penalty: float = Field(0.0, ge=-100, le=100)
    seed: int | None = None
    stop: tuple[Name, ...] = Field((), max_length=MAX_STOPS)
    raw: bool = False  # the prompt is continued as it stands, with no chat template
    truncate: bool = True  # a history that is too long loses its oldest turns, or else is refused
    stream: bool = False
    think: bool = False
    output_schema: dict[str, Any] | None = Field(None, alias="schema")
    tools: tuple[Tool, ...] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool = True
    priority: Priority = "normal"
    reply_to: str | None = None

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def is_free(self) -> bool:
        """Whether the answer may take any form."""
        return not self.forces_call and self.output_schema is None

    @property
    def chosen_tool(self) -> str | None:
        return self.tool_choice.function.name if isinstance(self.tool_choice, ToolChoice) else None

    @property
    def answer_start(self) -> str | None:
        """The text of a final message of the assistant's, which the answer continues."""
        last = self.messages[-1] if self.messages else None
        return last.content if last and last.role == "assistant" and not last.tool_calls else None

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("priority", mode="before")
    @classmethod
    def _in_any_case(cls, word: Any) -> Any:
        return word.strip().lower() if isinstance(word, str) else word

    @model_validator(mode="after")
    def _has_one_question(self) -> Self:
        if (self.prompt is None) == (not self.messages):
            raise ValueError("give either `prompt` or `messages`")
        if self.prompt is not None and not (self.prompt.strip() or self.images):
            raise ValueError("the prompt is empty")
        if self.images and (self.raw or self.messages):
            raise ValueError("`images` go with a `prompt` that is not `raw`, or into a message")
        if self.raw and (self.messages or self.system or self.tools or self.conversation):
            raise ValueError("`raw` takes only a `prompt`, with no `messages`, `system`, `tools` or `conversation`")
        if self.answer_start and (self.conversation or not self.is_free):
            raise ValueError(
                "the assistant's last message cannot be continued with a schema, a forced call or a `conversation`; "
                "end `messages` with the user's"
            )
        return self

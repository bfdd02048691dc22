"""Chat messages and tools, as Ollama's and OpenAI's clients write them."""

import json
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from edge.api.pictures import Picture


class Payload(BaseModel):
    """Part of a request. A null counts as an absent field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None or key not in cls.model_fields}


class LenientPayload(Payload):
    """Clients send our earlier calls back with fields of their own."""

    model_config = ConfigDict(extra="ignore")


class FunctionCall(LenientPayload):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)

    @field_validator("arguments", mode="before")
    @classmethod
    def _decode(cls, arguments: Any) -> Any:
        return (json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments) or {}


class ToolCall(LenientPayload):
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall


class Function(Payload):
    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)
    strict: bool = Field(False, exclude=True)

    @property
    def accepted_parameters(self) -> dict[str, Any]:
        """The schema that a call is held to."""
        return self.parameters

    def narrowed(self, schema: dict[str, Any]) -> "Function":
        """The same function in the prompt, but with its calls held to `schema`."""
        return _NarrowedFunction.model_validate(dict(self) | {"narrower": schema})


class _NarrowedFunction(Function):
    narrower: dict[str, Any] = Field(exclude=True)

    @property
    def accepted_parameters(self) -> dict[str, Any]:
        return self.narrower


class Tool(Payload):
    type: Literal["function"] = "function"
    function: Function
    is_listed: bool = Field(True, exclude=True)  # in the prompt; any other is defined somewhere in the messages


class Message(Payload):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    images: tuple[Picture, ...] = Field((), exclude_if=lambda images: not images)
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = Field(None, validation_alias=AliasChoices("name", "tool_name"))
    reasoning: str | None = Field(None, validation_alias=AliasChoices("reasoning", "reasoning_content", "thinking"))
    afterword: str = Field("", exclude=True)  # a client's text that the model reads with a result, but is no part of it

    def with_notes_for_pictures(self, note: str) -> "Message":
        """The note stands on a line of its own in each picture's place."""
        cuts = [0, *sorted(picture.at for picture in self.images), len(self.content)]
        texts = [line for start, stop in pairwise(cuts) for line in (note, self.content[start:stop])][1:]
        return self.model_copy(update={"content": "\n".join(filter(None, texts)), "images": ()})

    @model_validator(mode="after")
    def _may_show_pictures(self) -> Self:
        if self.images and self.role not in ("user", "tool"):
            raise ValueError("only the user's messages and tools' results may hold pictures")
        return self

    @field_validator("role", mode="before")
    @classmethod
    def _other_names(cls, role: Any) -> Any:
        return {"developer": "system", "function": "tool"}.get(role, role) if isinstance(role, str) else role

    @field_validator("content", mode="before")
    @classmethod
    def _as_text(cls, content: Any, info: ValidationInfo) -> Any:
        """Joins text parts. A tool's result may be any JSON."""
        if info.data.get("role") == "tool":
            return result_text(content)
        if isinstance(content, list) and all(map(is_text_part, content)):
            return "\n".join(part["text"] for part in content)
        if is_text_part(content):
            return content["text"]
        if isinstance(content, list):
            raise ValueError("only text parts and pictures are supported")
        return content


def result_text(content: Any) -> str:
    """Text, text parts, or any other JSON."""
    if isinstance(content, list) and content and all(map(is_text_part, content)):
        return "\n".join(part["text"] for part in content)
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def is_text_part(part: Any) -> bool:
    """A result that merely has a field `text` among others is not one."""
    has_text = isinstance(part, dict) and isinstance(part.get("text"), str)
    return has_text and (len(part) == 1 or str(part.get("type")).endswith("text"))

"""Chat messages and tools, as Ollama's and OpenAI's clients write them."""

import json
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator, model_validator


class Payload(BaseModel):
    """Part of a request. A null counts as an absent field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None or key not in cls.model_fields}


class Echo(Payload):
    """Clients send our earlier calls back with fields of their own."""

    model_config = ConfigDict(extra="ignore")


class FunctionCall(Echo):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)

    @field_validator("arguments", mode="before")
    @classmethod
    def _decode(cls, arguments: Any) -> Any:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments


class ToolCall(Echo):
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall


class Function(Payload):
    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)
    strict: bool = Field(False, exclude=True)


class Tool(Payload):
    type: Literal["function"] = "function"
    function: Function


class Message(Payload):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = Field(None, validation_alias=AliasChoices("name", "tool_name"))
    # Clients send earlier reasoning back; models are trained without it.
    reasoning: str | None = Field(None, validation_alias=AliasChoices("reasoning", "thinking"), exclude=True)

    @field_validator("role", mode="before")
    @classmethod
    def _developer_is_system(cls, role: Any) -> Any:
        return "system" if role == "developer" else role

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("only text parts are supported")
        return "\n".join(part["text"] for part in content)

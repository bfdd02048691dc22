"""Translates the fields that HTTP clients send, often meant for other servers, into those of our request.

A field is honoured, or refused if ignoring it would change what the answer means, or else ignored and logged once.
"""

import contextlib
import json
import logging
import math
from collections.abc import Collection, Mapping
from typing import Any

from edge.api.errors import RequestError
from edge.api.messages import result_text
from edge.api.parsing import check_counts
from edge.api.picture_parts import holds_picture
from edge.api.pictures import UNREADABLE, BadPicture, is_picture_part
from edge.api.request import MAX_ANSWER_TOKENS

log = logging.getLogger(__name__)
Fields = dict[str, Any]

SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
)
LIMITS = ("max_completion_tokens", "max_tokens", "num_predict", "n_predict", "max_output_tokens", "max_new_tokens")
SCHEMAS = ("format", "schema", "json_schema", "guided_json")
THINKING = ("think", "reasoning_effort", "reasoning", "enable_thinking", "chat_template_kwargs")
CHAT = ("messages", "tools", "tool_choice", "parallel_tool_calls")
HONOURED = {
    *(*SAMPLING, *LIMITS, *SCHEMAS, *THINKING, *CHAT),
    *("prompt", "system", "response_format", "repetition_penalty", "priority", "options", "stream", "stream_options"),
    *("images", "stop_sequences", "truncate", "add_generation_prompt", "continue_final_message"),
}
WITHOUT_EFFECT = {"model", "user", "metadata", "store", "keep_alive", "num_ctx", "n"}
REMEDY_OF_REFUSED = {
    **dict.fromkeys(("functions", "function_call"), "use `tools` and `tool_choice`"),
    **dict.fromkeys(("raw", "suffix", "template", "context", "chat_template"), "send plain `messages` to a chat route"),
    **dict.fromkeys(("grammar", "guided_grammar", "guided_regex", "guided_choice"), "give a JSON schema"),
    "structured_outputs": "use `response_format`",
    **dict.fromkeys(("logprobs", "top_logprobs", "logit_bias", "audio"), "leave it out"),
    **dict.fromkeys(("conversation", "previous_response_id"), "send the whole history, or use /v1/responses"),
    **dict.fromkeys(("documents", "web_search_options"), "put the text into a message"),
}
MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id", "name", "tool_name", "afterword")
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
SILENT_PARTS = ("thinking", "reasoning", "redacted_thinking", "refusal")
MEDIA_PARTS = ("input_audio", "audio", "file", "input_file", "video_url", "document")  # other than pictures
MEDIA_FIELDS = {"input_audio", "video_url", "file_data", "file_id", "file_url", "mimeType"}
TOOL_CHOICES = ("auto", "none", "required")
MAX_LOGGED_NAMES = 256

_logged: set[str] = set()


def shared_fields(body: Fields) -> Fields:
    """All but the question itself, for any route."""
    fields = body | {name: value for name, value in as_object(body, "options").items() if value is not None}
    _refuse_unsupported(fields)
    for name in fields.keys() - HONOURED - WITHOUT_EFFECT:
        if fields[name]:
            log_once(f"the field {name!r:.80} of an HTTP request is ignored")
    others = {"schema": _schema(fields), "think": _think(fields), "priority": _priority(fields)}
    others["images"] = body.get("images") or None
    return _sampling(fields) | others | _picked(fields, ["truncate"])


def chat_fields(body: Fields) -> Fields:
    check_counts(body)
    messages, tools = body.get("messages"), body.get("tools")
    tools = list(filter(None, map(_tool, tools))) if isinstance(tools, list) else tools or None
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        tools, choice = _allowed(tools, as_object(choice, "allowed_tools") or choice)
    return _picked(body, ["system", "parallel_tool_calls"]) | {
        "messages": list(map(_message, messages)) if isinstance(messages, list) else messages,
        "tools": tools,
        "tool_choice": _tool_choice(choice),
    }


def as_object(fields: Fields, name: str) -> Fields:
    value = fields.get(name) or {}
    if not isinstance(value, dict):
        raise RequestError("invalid_request", f"`{name}` must be an object")
    return value


def as_parts(value: object, name: str, default_type: str = "text") -> list[Fields]:
    """A list of objects that each have a `type`. Bare text is one part."""
    parts = [{"text": value}] if isinstance(value, str) else [] if value is None else value
    if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        raise RequestError("invalid_request", f"`{name}` must be text, or a list of objects")
    return [part | {"type": str(part.get("type") or default_type)} for part in parts]


def text_of(parts: list[Fields]) -> str:
    """Pictures and files are refused."""
    texts = []
    for part in parts:
        _refuse_media(part["type"] in MEDIA_PARTS)
        if is_picture_part(part):
            raise BadPicture("invalid_request", "only the user's messages and tools' results may hold pictures")
        if isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif part["type"] not in SILENT_PARTS:
            raise RequestError("unsupported", f"a part of the type {part['type']!r:.40} has no `text`; send text")
    return "\n".join(texts)


def content_of(parts: list[Fields]) -> str | list[Fields]:
    """Their text, or if there is a picture among them, parts of text and pictures."""
    if not any(map(is_picture_part, parts)):
        return text_of(parts)
    shaped = (part if is_picture_part(part) else {"text": text_of([part])} for part in parts)
    return [part for part in shaped if part != {"text": ""}]


def content_of_result(content: Any) -> str | list[Any]:
    """A tool's result may be any JSON. It stays a list if it holds a picture. A note stands for each other file."""
    if isinstance(content, list):
        content = [{"text": UNREADABLE} if _holds_media(part) else part for part in content]
        if any(holds_picture({"role": "tool"}, part) for part in content):
            return list(content)
    return "" if content is None else result_text(content)


def _holds_media(part: Any) -> bool:
    """A record that only says that something is a file does not."""
    if not (isinstance(part, dict) and part.get("type") in MEDIA_PARTS):
        return False
    return bool(part.keys() & MEDIA_FIELDS) or any(isinstance(part.get(name), dict) for name in ("source", "file"))


def without(fields: Fields, names: Collection[str]) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def refuse(fields: Fields, remedy_of_name: Mapping[str, str]) -> None:
    for name, remedy in remedy_of_name.items():
        if fields.get(name) and fields[name] not in ("auto", "none"):
            raise RequestError("unsupported", f"`{name}` is not supported; {remedy}")


def _refuse_unsupported(fields: Fields) -> None:
    refuse(fields, REMEDY_OF_REFUSED)
    if _as_number(fields.get("n", 1)) != 1:
        raise RequestError("unsupported", "only one answer is made for each request; leave `n` out")
    messages = fields.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    continues = isinstance(last, dict) and last.get("role") == "assistant" and not last.get("tool_calls")
    for name, implied in (("add_generation_prompt", not continues), ("continue_final_message", continues)):
        if fields.get(name) is (not implied):
            cause = "the assistant's last message is continued, and after any other the answer begins a new turn"
            raise RequestError("unsupported", f"{cause}; leave `{name}` out")


def _refuse_media(are_present: object) -> None:
    if are_present:
        raise RequestError(
            "unsupported", "only text and pictures are read; send the request without audio, video or files"
        )


def _sampling(fields: Fields) -> Fields:
    """Other servers take a negative number, or zero, to mean that a setting is off."""
    sampling = {"repeat_penalty": fields.get("repetition_penalty"), "stop": fields.get("stop_sequences")}
    sampling |= _picked(fields, SAMPLING)
    sampling["max_tokens"] = next((fields[name] for name in LIMITS if name in fields), None)
    sampling |= {name: _as_number(value) for name, value in sampling.items() if name != "stop"}
    numbers = {name: value for name, value in sampling.items() if isinstance(value, int | float)}
    sampling |= {name: max(numbers[name], 0) for name in numbers.keys() & {"top_k", "temperature"}}
    sampling |= {name: None for name in numbers.keys() & {"max_tokens", "repeat_penalty"} if numbers[name] <= 0}
    if numbers.get("max_tokens", 0) > MAX_ANSWER_TOKENS:
        sampling["max_tokens"] = MAX_ANSWER_TOKENS
    stop = sampling.get("stop")
    sampling["stop"] = [each for each in stop if each not in ("", None)] if isinstance(stop, list) else stop or None
    return sampling | ({"seed": None} if numbers.get("seed") == -1 else {})


def _as_number(value: Any) -> Any:
    """Forms and templates send numbers as text."""
    for kind in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError, OverflowError):
            return kind(value) if math.isfinite(kind(value)) else value
    return value


def _schema(fields: Fields) -> Any:
    form = as_object(fields, "response_format")
    inner = as_object(form, "json_schema")
    is_bare = inner.keys() & {"type", "properties", "anyOf", "$ref"}  # the schema itself, and not its wrapper
    stated = inner.get("schema") or form.get("schema") or (inner if is_bare else None)
    schemas = {"text": None, "json_object": stated or {"type": "object"}, "json_schema": stated or {}}
    if (kind := str(form.get("type") or ("json_schema" if stated else "text"))) not in schemas:
        raise RequestError("invalid_request", f"the type of `response_format` must be one of {', '.join(schemas)}")
    schema = next((fields[name] for name in SCHEMAS if fields.get(name)), schemas[kind])
    return {"type": "object"} if schema == "json" else _decoded(schema)


def _think(fields: Fields) -> bool:
    for value in map(fields.get, THINKING):
        nested = value if isinstance(value, dict) else {"enabled": value}
        wish = nested.get("effort", nested.get("enabled", nested.get("enable_thinking")))
        if wish is not None:
            return bool(wish) and wish not in ("none", "false")
    return False


def _priority(fields: Fields) -> Any:
    priority = _as_number(fields.get("priority"))
    if isinstance(priority, int | float):  # as vLLM counts
        return "interactive" if priority < 0 else "background" if priority > 0 else "normal"
    return priority


def _message(message: Any) -> Any:
    """What is no object is left for the request to refuse."""
    if not isinstance(message, dict):
        return message
    shaped = _picked(message, MESSAGE_FIELDS) | {"images": message.get("images") or None}
    if message.get("role") in ("tool", "function"):
        shaped["content"] = content_of_result(message.get("content"))
    elif isinstance(content := message.get("content"), list):
        kinds = [part.get("type") if isinstance(part, dict) else None for part in content]
        _refuse_media(any(kind in MEDIA_PARTS for kind in kinds))
        shaped["content"] = [part for part, kind in zip(content, kinds, strict=True) if kind not in SILENT_PARTS]
    if message.get("function_call") and not message.get("tool_calls"):
        shaped["tool_calls"] = [{"function": message["function_call"]}]
    reasonings = (message[name] for name in REASONING_FIELDS if isinstance(message.get(name), str))
    return shaped | {"reasoning": next(reasonings, None)}


def _tool(tool: Any) -> Fields | None:
    """Nested under `function` or flat. A tool that only another server could run is left out."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str) and function["name"]):
        log_once("a tool that is no named function is left out")
        return None
    parameters = _decoded(function.get("parameters") or function.get("input_schema") or {})
    if not isinstance(parameters, dict):
        log_once(f"the parameters of the tool {function['name']!r:.80} are no schema; any are accepted")
        parameters = {"additionalProperties": True}
    description = str(function.get("description") or "")
    shaped = {"name": function["name"], "description": description, "parameters": parameters}
    return {"function": shaped} | _picked(tool, ["is_listed"])


def _allowed(tools: Any, choice: Fields) -> tuple[list[Fields] | None, Any]:
    """Those of the tools that an `allowed_tools` choice names, and the choice among them."""
    names = [tool["function"]["name"] for tool in map(_tool, as_parts(choice.get("tools"), "allowed_tools")) if tool]
    offered = {tool["function"]["name"]: tool for tool in tools} if isinstance(tools, list) else {}
    if unknown := [name for name in names if name not in offered]:
        raise RequestError("invalid_request", f"`tool_choice` allows {unknown[0]!r:.80}, which `tools` does not offer")
    return [tool for name, tool in offered.items() if name in names], choice.get("mode") or "auto"


def _tool_choice(choice: Any) -> Any:
    if isinstance(choice, dict):
        function = choice.get("function", choice)
        if isinstance(function, dict) and "name" in function:
            return {"function": {"name": function["name"]}}
        choice = choice.get("type") or choice
    if choice not in (*TOOL_CHOICES, "any"):
        known = f"{', '.join(TOOL_CHOICES)}, a function's name or `allowed_tools`"
        raise RequestError("invalid_request", f"`tool_choice` cannot be {choice!r:.60}; give {known}")
    return "required" if choice == "any" else choice


def _decoded(value: Any) -> Any:
    """Some clients send a schema as JSON text."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _picked(fields: Fields, names: Collection[str]) -> Fields:
    return {name: fields[name] for name in names if name in fields}


def log_once(message: str) -> None:
    if message not in _logged and len(_logged) < MAX_LOGGED_NAMES:
        _logged.add(message)
        log.warning("%s", message)

"""Reads a prompt's payload: plain text, or a JSON object."""

import contextlib
import json
import re
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from common.decoding import decode_text
from common.validation import describe_faults
from edge.api.errors import RequestError
from edge.api.picture_parts import with_pictures
from edge.api.pictures import MAX_ALL_PICTURES_BYTES
from edge.api.request import MAX_MESSAGES, MAX_TOOLS, Request, RequestId

MAX_PAYLOAD_BYTES = 1 << 20
MAX_PICTURE_PAYLOAD_BYTES = MAX_PAYLOAD_BYTES + MAX_ALL_PICTURES_BYTES
MAX_DEPTH = 32
BASE64_STRING = re.compile(rb'"(?:data:[^",]{0,200},)?[\w+/=\\\r\n-]{256,}+"')
PICTURE_KEYS = ("images", "image", "image_url", "url", "data")
FIELD_NAMES = [field.alias or name for name, field in Request.model_fields.items()]
LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff\0"
BLANK = INVISIBLE + "".join(filter(str.isspace, map(chr, range(0x3001))))
QUOTES = "'\"`\u2018\u2019\u201c\u201d"
QUOTED_OBJECT = re.compile(rf"(?:b|```json)?[{QUOTES}\s]*\{{")
BROKEN_OBJECT = re.compile(rf"\{{\s*\\*[{QUOTES}]?\w+\\*[{QUOTES}]?\s*:")  # its beginning, in any quoting
COMMENTED_OBJECT = re.compile(
    rf'(?:(?://[^\n]*|#[^\n]*|/\*.*?\*/)\s*)++\{{\s*"(?:{"|".join(FIELD_NAMES)}|mode)"\s*:', re.DOTALL
)
MOST_WRAPPINGS = 4
TOOL_CHOICES = 'give "auto", "none", "required" or {"type": "function", "function": {"name": NAME}}'

EchoedId = RequestId | Annotated[float, Field(strict=True, allow_inf_nan=False)]
_ECHOED_ID: TypeAdapter[EchoedId] = TypeAdapter(EchoedId)


def decode_payload(payload: bytes, may_hold_pictures: bool = False) -> dict[str, Any]:
    """The fields, not yet validated, so that even a refusal can carry the id and go where it is awaited."""
    is_large = len(payload) > MAX_PAYLOAD_BYTES
    if is_large and not (may_hold_pictures and _is_mostly_base64(payload)):
        raise _too_large(payload, may_hold_pictures)
    try:
        text = decode_text(payload).strip()
    except UnicodeDecodeError as error:
        raise RequestError("invalid_request", f"the payload is not UTF-8 (byte {error.start}); send UTF-8") from None
    if (source := _object_in(text)) is None:
        if is_large:
            raise _too_large(payload, may_hold_pictures)
        return {"prompt": text}
    try:
        fields: dict[str, Any] = json.loads(source, strict=False)  # templates put raw newlines in strings
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise RequestError("invalid_request", f"the payload begins with {{ but is not valid JSON: {error}") from None
    if is_large and _text_length(fields, MAX_DEPTH) > MAX_PAYLOAD_BYTES:
        raise _too_large(payload, may_hold_pictures)
    return fields


def _is_mostly_base64(payload: bytes) -> bool:
    """Before it is parsed, which for anything else would take many times its size in memory."""
    if len(payload) > MAX_PICTURE_PAYLOAD_BYTES:
        return False
    others = end = 0
    while found := BASE64_STRING.search(payload, end):
        others, end = others + found.start() - end, found.end()
        if others > MAX_PAYLOAD_BYTES:
            return False
    return others + len(payload) - end <= MAX_PAYLOAD_BYTES


def _text_length(value: Any, depth_left: int, is_picture: bool = False) -> int:
    """Of all the strings that stand where no picture can."""
    if depth_left < 0:
        raise _too_deep()
    if isinstance(value, dict):
        return sum(len(key) + _text_length(item, depth_left - 1, key in PICTURE_KEYS) for key, item in value.items())
    if isinstance(value, list):
        return sum(_text_length(item, depth_left - 1, is_picture) for item in value)
    return len(value) if isinstance(value, str) and not is_picture else 0


def _too_large(payload: bytes, may_hold_pictures: bool) -> RequestError:
    beside = f", and {MAX_ALL_PICTURES_BYTES} more for pictures in base64" if may_hold_pictures else ""
    return RequestError("too_large", f"the payload has {len(payload)} bytes; the limit is {MAX_PAYLOAD_BYTES}{beside}")


def _object_in(text: str) -> str | None:
    """The text of the JSON object that a shell, a template or a second encoding may have wrapped. None for prose."""
    text = text.strip(BLANK)
    for _ in range(MOST_WRAPPINGS):
        if text.startswith("{"):
            return text
        if (inner := _unwrapped(text)) is None:
            break
        text = inner.strip(BLANK)
    if (start := QUOTED_OBJECT.match(text)) and BROKEN_OBJECT.match(text, start.end() - 1):
        raise RequestError(
            "invalid_request", "the payload is a JSON object inside quotes or a code fence; send it bare"
        )
    if COMMENTED_OBJECT.match(text):
        raise RequestError("invalid_request", "the payload is a JSON object after a comment; send it without that")
    if re.match(r'\[\s*\{\s*"', text) and text.endswith("]"):
        raise RequestError("invalid_request", 'the payload is a JSON list; send an object, such as {"messages": [...]}')
    return None


def _unwrapped(text: str) -> str | None:
    if len(text) < 2 or text[0] != text[-1] or text[0] not in "'\"":
        return None
    with contextlib.suppress(ValueError):
        return str(json.loads(text, strict=False))
    return text[1:-1]


def read_word(payload: bytes, field: str) -> str:
    """Bare, in quotes, or as that field of an object. Empty only for an empty payload or object."""
    fields = decode_payload(payload)
    if fields.get(field) not in (None, ""):
        return str(fields[field])
    if fields.keys() - {"prompt"}:
        raise RequestError("invalid_request", f"the payload has no `{field}`; send that field, or its bare value")
    word = str(fields.get("prompt", ""))
    return _unwrapped(word) or word.strip('"')


def request_id(fields: dict[str, Any]) -> EchoedId | None:
    """As it came. Raises RequestError for one that no reply could carry."""
    if (given := fields.get("id")) is None:
        return None
    _check_tree(given, MAX_DEPTH)
    with contextlib.suppress(ValidationError):
        if (identity := _ECHOED_ID.validate_python(given)) == given:
            return identity
    raise RequestError("invalid_request", "id: give a finite number, or text of 1 to 256 characters")


def check_counts(fields: dict[str, Any]) -> None:
    """Before anything is done for each message or tool."""
    if isinstance(messages := fields.get("messages"), list) and len(messages) > MAX_MESSAGES:
        raise RequestError("too_large", f"there are {len(messages)} messages; send at most {MAX_MESSAGES}")
    if isinstance(tools := fields.get("tools"), list) and len(tools) > MAX_TOOLS:
        raise RequestError("invalid_request", f"there are {len(tools)} tools; send at most {MAX_TOOLS}")


def parse_request(fields: dict[str, Any]) -> Request:
    check_counts(fields)
    _check_tree(fields, MAX_DEPTH)
    fields = with_pictures(fields)
    try:
        request = Request.model_validate(fields)
        for call in (call for message in request.messages for call in message.tool_calls):
            _check_tree(call.function.arguments, MAX_DEPTH)  # they may have come as a string
        return request
    except ValidationError as error:
        if any(fault["loc"][:1] == ("tool_choice",) for fault in error.errors()):
            advice = f"{TOOL_CHOICES}; to allow only some tools, send only those"
            raise RequestError("invalid_request", f"tool_choice: {advice}") from None
        raise RequestError("invalid_request", describe_faults(error, FIELD_NAMES)) from None
    except RecursionError:
        raise _too_deep() from None


def _check_tree(value: Any, depth_left: int) -> None:
    if isinstance(value, str) and not value.isascii() and LONE_SURROGATE.search(value):
        raise RequestError("invalid_request", "a string is not valid Unicode; send whole characters, in UTF-8")
    if isinstance(value, dict | list | tuple):
        if depth_left == 0:
            raise _too_deep()
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_tree(item, depth_left - 1)


def _too_deep() -> RequestError:
    return RequestError("too_large", f"the payload is nested more than {MAX_DEPTH} deep")

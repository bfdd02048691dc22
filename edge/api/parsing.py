"""Reads a prompt's payload: plain text, or a JSON object."""

import json
import re
from typing import Any

from pydantic import TypeAdapter, ValidationError

from common.decoding import decode_text
from common.validation import describe_faults
from edge.api.errors import RequestError
from edge.api.request import MAX_MESSAGES, MAX_TOOLS, Request, RequestId

MAX_PAYLOAD_BYTES = 1 << 20
MAX_DEPTH = 32
FIELD_NAMES = [field.alias or name for name, field in Request.model_fields.items()]
LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
_REQUEST_ID: TypeAdapter[RequestId] = TypeAdapter(RequestId)


def decode_payload(payload: bytes) -> dict[str, Any]:
    """The fields, not yet validated, so that even a refusal can carry the id and go where it is awaited."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise RequestError("too_large", f"the payload has {len(payload)} bytes; the limit is {MAX_PAYLOAD_BYTES}")
    try:
        text = decode_text(payload).strip()
    except UnicodeDecodeError as error:
        raise RequestError("invalid_request", f"the payload is not UTF-8 (byte {error.start}); send UTF-8") from None
    if not text.startswith("{"):
        return {"prompt": text}
    try:
        fields: dict[str, Any] = json.loads(text, strict=False)  # templates put raw newlines in strings
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise RequestError("invalid_request", f"the payload begins with {{ but is not valid JSON: {error}") from None
    return fields


def read_word(payload: bytes, field: str) -> str:
    """Bare, in quotes, or as that field of an object. Empty if there is none."""
    try:
        fields = decode_payload(payload)
    except RequestError:
        return ""
    return str(fields.get(field, fields.get("prompt", ""))).strip('"')


def request_id(fields: dict[str, Any]) -> RequestId | None:
    try:
        return _REQUEST_ID.validate_python(fields.get("id"))
    except ValidationError:
        return None


def check_counts(fields: dict[str, Any]) -> None:
    """Before anything is done for each message or tool."""
    if isinstance(messages := fields.get("messages"), list) and len(messages) > MAX_MESSAGES:
        raise RequestError("too_large", f"there are {len(messages)} messages; send at most {MAX_MESSAGES}")
    if isinstance(tools := fields.get("tools"), list) and len(tools) > MAX_TOOLS:
        raise RequestError("invalid_request", f"there are {len(tools)} tools; send at most {MAX_TOOLS}")


def parse_request(fields: dict[str, Any]) -> Request:
    check_counts(fields)
    _check_tree(fields, MAX_DEPTH)
    try:
        request = Request.model_validate(fields)
        for call in (call for message in request.messages for call in message.tool_calls):
            _check_tree(call.function.arguments, MAX_DEPTH)  # they may have come as a string
        return request
    except ValidationError as error:
        raise RequestError("invalid_request", describe_faults(error, FIELD_NAMES)) from None
    except RecursionError:
        raise _too_deep() from None


def _check_tree(value: Any, depth_left: int) -> None:
    if isinstance(value, str) and LONE_SURROGATE.search(value):
        raise RequestError("invalid_request", "a string is not valid Unicode; send whole characters, in UTF-8")
    if isinstance(value, dict | list | tuple):
        if depth_left == 0:
            raise _too_deep()
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_tree(item, depth_left - 1)


def _too_deep() -> RequestError:
    return RequestError("too_large", f"the payload is nested more than {MAX_DEPTH} deep")

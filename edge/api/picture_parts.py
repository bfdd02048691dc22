"""Takes the pictures out of a request's fields, wherever a client has put them, and notes their places in the text."""

import json
from typing import Any

from edge.api.errors import RequestError
from edge.api.messages import is_text_part
from edge.api.pictures import UNREADABLE, Picture, check_count, from_base64, from_part, is_picture_part

Fields = dict[str, Any]
RESULT_ROLES = ("tool", "function")
DATA_FIELDS = {"image_url", "file_id", "mimeType"}


def with_pictures(fields: Fields) -> Fields:
    """Every `images` becomes a list of `Picture`, and the parts around pictures become one text.

    Those beside `messages` go to the start of the last question, unless the messages have them already.
    """
    messages, beside = fields.get("messages"), _listed(fields)
    objects = [each for each in messages if isinstance(each, dict)] if isinstance(messages, list) else []
    counts = [len(_listed(each)) + sum(holds_picture(each, part) for part in _parts(each)) for each in objects]
    check_count(max(len(beside), sum(counts)))
    if not (beside or any(counts)):
        return fields
    pictures = list(map(from_base64, beside))
    if not (isinstance(messages, list) and objects):
        return fields | {"images": pictures}
    shaped = [_message(each) if isinstance(each, dict) else each for each in messages]
    held = {picture.data for each in shaped if isinstance(each, dict) for picture in each["images"]}
    if pictures := [picture for picture in pictures if picture.data not in held]:
        check_count(len(pictures) + sum(counts))
        questions = [each for each in shaped if isinstance(each, dict) and each.get("role") == "user"]
        if not questions:
            raise RequestError("invalid_request", "`images` needs a message of the user's; add one")
        questions[-1]["images"][:0] = pictures
    return fields | {"messages": shaped, "images": None}


def holds_picture(message: Fields, part: Any) -> bool:
    """In a result, a record that only says that something is an image does not."""
    if not is_picture_part(part) or message.get("role") not in RESULT_ROLES:
        return is_picture_part(part)
    return bool(part.keys() & DATA_FIELDS) or isinstance(part.get("source"), dict)


def _listed(fields: Fields) -> list[Any]:
    images = fields.get("images") or []
    return images if isinstance(images, list) else [images]


def _parts(message: Fields) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else [content]


def _message(message: Fields) -> Fields:
    """Text parts are joined by line breaks, but nothing stands between a picture and its text."""
    pictures: list[Picture] = list(map(from_base64, _listed(message)))
    if not any(holds_picture(message, part) for part in _parts(message)):
        return message | {"images": pictures}
    text, follows_text, is_result = "", False, message.get("role") in RESULT_ROLES
    for part in _parts(message):
        if holds_picture(message, part):
            try:
                pictures.append(from_part(part, len(text)))
                follows_text = False
                continue
            except RequestError:
                if not is_result:
                    raise
                part = {"text": UNREADABLE}
        if not (is_text_part(part) or is_result):
            raise RequestError("invalid_request", "only text parts and pictures are supported")
        text += "\n" * follows_text + (part["text"] if is_text_part(part) else json.dumps(part, ensure_ascii=False))
        follows_text = True
    return message | {"content": text, "images": pictures}

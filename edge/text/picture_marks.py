"""Carries pictures through a chat template. Each is one unused character in its message until that is tokenised."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edge.api.errors import RequestError
from edge.api.pictures import CANNOT_SEE, Picture
from edge.text.history import PICTURES_KEY, TemplateMessage
from edge.vision.sight import Sight
from edge.vision.spans import View


def as_parts(content: str, mark: str = "") -> list[dict[str, Any]]:
    """In the form that templates of models with sight read."""
    pieces = re.split(f"({mark})", content) if mark else [content]
    parts = [{"type": "image"} if piece == mark else {"type": "text", "text": piece} for piece in pieces if piece]
    return parts or [{"type": "text", "text": ""}]


@dataclass(frozen=True)
class PictureMarks:
    mark: str
    pictures: Sequence[Picture]
    sight: Sight

    @classmethod
    def put_into(cls, messages: list[TemplateMessage], mark: str, sight: Sight | None) -> "PictureMarks | None":
        """Replaces the messages' pictures with marks in their text. None if they have none."""
        pictures: list[Picture] = []
        for message in messages:
            own = sorted(message.pop(PICTURES_KEY, ()), key=lambda picture: picture.at)
            for picture in reversed(own):
                message["content"] = message["content"][: picture.at] + mark + message["content"][picture.at :]
            pictures += own
        if pictures and not sight:
            raise RequestError("unsupported", CANNOT_SEE)
        return cls(mark, pictures, sight) if pictures and sight else None

    def for_template(self, messages: list[TemplateMessage], turn_mark: str) -> list[TemplateMessage]:
        """A user's message becomes parts. A template may ask which kind comes first, so a turn's mark steps aside."""

        def shaped(message: TemplateMessage) -> TemplateMessage:
            if message["role"] != "user" or self.mark not in message["content"]:
                return message
            content = re.sub(rf"{turn_mark}{self.mark}(\s*)", rf"{self.mark}\1{turn_mark}", message["content"])
            return message | {"content": as_parts(content, self.mark)}

        return list(map(shaped, messages))

    def from_template(self, text: str, turn_mark: str) -> str:
        """Undoes `for_template`. Markup that a user has typed is shielded, and so is not taken for a picture."""
        text = text.replace(self.sight.template_markup, self.mark)
        return re.sub(rf"{self.mark}(\s*){turn_mark}", rf"{turn_mark}{self.mark}\1", text)

    def expanded(self, text: str) -> tuple[str, list[View]]:
        """With each picture's markup. A mark then stands for the rows of one of the views."""
        first, *rest = text.split(self.mark)
        if len(rest) != len(self.pictures):
            raise RequestError("template", "the model's chat template leaves out or repeats a picture")
        views = [self.sight.views(picture) for picture in self.pictures]
        pieces = (self.mark.join(own[0].layout.markup) + after for own, after in zip(views, rest, strict=True))
        return first + "".join(pieces), [view for own in views for view in own]

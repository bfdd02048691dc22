"""A picture in a message: its limits, and the forms in which clients send one. Nothing here fetches or opens a name."""

import binascii
import functools
import hashlib
import io
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from edge.api.errors import RequestError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PICTURES = 256  # in a request
MAX_PICTURE_BYTES = 32 << 20
MAX_ALL_PICTURES_BYTES = 128 << 20  # of a request, as base64
MAX_PIXELS, MAX_SIDE = 64_000_000, 16_384
MAX_SCANNED_PIXELS = 10_000_000_000  # each scan of a progressive JPEG passes all its pixels
FORMATS = ("JPEG", "PNG", "WEBP")
ORIENTATION_TAG, FIRST_SIDEWAYS = 0x0112, 5
PART_TYPES = ("image", "image_url", "input_image")
DATA_URL = re.compile(r"\s*data:[^,]{0,200},", re.IGNORECASE)
NAME = re.compile(r"[^.:]{0,1000}[.:]")  # of a URL or a file; base64 has neither sign
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
CANNOT_SEE = "this model reads only text; send no pictures, or serve one that was converted with its projector"
# In a tool's result. A refusal would end an agent's session, since it sends that result with every later request.
UNREADABLE = "[An image or file is left out here: this model reads only text.]"


class BadPicture(RequestError):
    def for_a_model(self, sees: bool) -> RequestError:
        """Mending the picture would not help with a model that cannot see."""
        return self if sees else RequestError("unsupported", CANNOT_SEE)


class PictureHeader(NamedTuple):
    width: int  # as it is shown, after any rotation
    height: int
    orientation: int  # EXIF's


class Picture(BaseModel):
    """A file's bytes, not yet decoded."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes = Field(repr=False)
    at: NonNegativeInt = 0  # its place in the message's text

    @functools.cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    @functools.cached_property
    def header(self) -> PictureHeader:
        """Raises RequestError for a picture beyond the limits, without decoding it."""
        from PIL import Image  # a daemon that only reads text never pays for it

        image = self.open()
        (width, height), scans = image.size, self.data.count(b"\xff\xda") if "progressive" in image.info else 0
        if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE or scans * width * height > MAX_SCANNED_PIXELS:
            raise _too_many_pixels()
        try:
            orientation = Image.Image.getexif(image).get(ORIENTATION_TAG)  # PNG's own method would decode it
        except Exception:  # cameras write all sorts of EXIF
            orientation = None
        orientation = orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1
        return PictureHeader(*((height, width) if orientation >= FIRST_SIDEWAYS else (width, height)), orientation)

    def open(self) -> "Image":
        from PIL import Image

        if len(self.data) > MAX_PICTURE_BYTES:
            raise _too_many_bytes()
        try:
            return Image.open(io.BytesIO(self.data), formats=FORMATS)
        except Image.DecompressionBombError:
            raise _too_many_pixels() from None
        except Exception:  # Pillow has no one error for a broken file
            raise BadPicture("invalid_request", "a picture is no sound JPEG, PNG or WebP; send one of those") from None


def from_base64(text: Any, at: int = 0) -> Picture:
    """Bare or as a data URL, and in either alphabet."""
    if isinstance(text, Picture):
        text.header  # noqa: B018
        return text
    if not isinstance(text, str):
        raise BadPicture("invalid_request", "a picture has no data; send its bytes as base64")
    if prefix := DATA_URL.match(text):
        text = text[prefix.end() :]
    elif NAME.match(text):
        raise BadPicture("unsupported", "no URL is fetched and no file is opened; send the picture's bytes as base64")
    if len(text) > 3 * MAX_PICTURE_BYTES // 2:  # with room for line breaks
        raise _too_many_bytes()
    try:
        picture = Picture(data=binascii.a2b_base64(text.encode().translate(FROM_URL_SAFE) + b"=="), at=at)
    except ValueError:
        raise BadPicture("invalid_request", "a picture is not valid base64; encode the file's bytes") from None
    picture.header  # noqa: B018
    return picture


def is_picture_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in PART_TYPES


def from_part(part: dict[str, Any], at: int) -> Picture:
    """OpenAI's `image_url`, Responses' `input_image`, or Anthropic's or MCP's `image`."""
    held = next((part[name] for name in ("image_url", "source", "image") if part.get(name)), part)
    if isinstance(held, dict) and held.get("file_id"):
        raise BadPicture("unsupported", "no files are stored; send the picture's bytes as base64")
    return from_base64(held.get("data") or held.get("url") if isinstance(held, dict) else held, at)


def check_count(count: int) -> None:
    if count > MAX_PICTURES:
        raise BadPicture("too_large", f"there are {count} pictures; send at most {MAX_PICTURES}")


def _too_many_bytes() -> RequestError:
    return BadPicture("too_large", f"a picture has over {MAX_PICTURE_BYTES} bytes; send it as a JPEG, or smaller")


def _too_many_pixels() -> RequestError:
    limits = f"{MAX_PIXELS} pixels, or {MAX_SIDE} on a side"
    return BadPicture("too_large", f"a picture has over {limits}, or far too many scans; scale it down")

"""Text as editors and shells save it."""

import codecs
import re


def decode_text(data: bytes) -> str:
    """UTF-8, or whatever a byte-order mark says. Raises UnicodeDecodeError."""
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def with_unix_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)

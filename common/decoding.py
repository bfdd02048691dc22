"""Text as editors and shells save it."""

import codecs
import re
from pathlib import Path

from common.errors import UserError

UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


def decode_text(data: bytes) -> str:
    """UTF-8, or whatever a byte-order mark says. Raises UnicodeDecodeError."""
    return data.decode("utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig")


def with_unix_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def read_secret(path: Path) -> str:
    """In any other encoding than UTF-8 it would only ever be found wrong, with no word of why."""
    data = path.read_bytes()
    if data.startswith(UTF16_MARKS) or b"\0" in data:
        raise UserError(f"{path} is UTF-16, as PowerShell's `>` writes it; save it as UTF-8")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None

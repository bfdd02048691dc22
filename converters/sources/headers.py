"""Opens a model for its header alone, wherever it is."""

from pathlib import Path

from converters.reading.model_file import ModelFile, open_model_file


def is_on_hub(source: Path | str) -> bool:
    return str(source).startswith("hf:")


def open_header(source: Path) -> ModelFile:
    """`source` is a GGUF file, which may end after its header, or an `hf:` name."""
    if is_on_hub(source):
        from converters.sources.hub import fetch_header  # the hub's client is slow to import

        return fetch_header(str(source))
    return open_model_file(source, is_header_only=True)

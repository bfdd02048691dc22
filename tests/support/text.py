import functools

from converters.reading.model_file import open_model_file
from converters.vocabulary import read_vocabulary
from edge.text.tokenizer import Tokenizer
from tests.support.outside import has_shared, shared
from tests.support.vocabularies import own_metadata


@functools.cache
def published_metadata(name):
    return open_model_file(shared(f"vocab/ggml-vocab-{name}.gguf")).metadata


def published_tokenizer(name):
    return _tokenizer(published_metadata(name))


def metadata_like(name):
    """The published vocabulary. Without ../shared, or for `own-NAME`, ours in its manner."""
    if name.startswith("own-") or not has_shared():
        return own_metadata(name.removeprefix("own-"))
    return published_metadata(name)


def tokenizer_like(name):
    return _tokenizer(metadata_like(name))


@functools.cache
def _tokenizer(metadata):
    tokenizer = Tokenizer(read_vocabulary(metadata))
    tokenizer.prepare()
    return tokenizer


def spelt(tokenizer, tokens):
    return b"".join(map(tokenizer.piece, tokens)).decode(errors="replace")

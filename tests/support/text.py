import functools

from converters.reading.model_file import open_model_file
from converters.vocabulary import read_vocabulary
from edge.text.tokenizer import Tokenizer
from tests.support.outside import shared


@functools.cache
def published_metadata(name):
    return open_model_file(shared(f"vocab/ggml-vocab-{name}.gguf")).metadata


@functools.cache
def published_tokenizer(name):
    tokenizer = Tokenizer(read_vocabulary(published_metadata(name)))
    tokenizer.prepare()
    return tokenizer


def spelt(tokenizer, tokens):
    return b"".join(map(tokenizer.piece, tokens)).decode(errors="replace")

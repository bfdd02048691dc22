"""`edgellm logits` and `edgellm tokenize`: the raw results, for comparing with other runtimes."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from common.errors import UserError
from edge.cli import options
from edge.cli.terminal import read_standard_input
from edge.engine.loading import load_executor
from edge.settings import load_settings
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import DEFAULT_CHUNK, MAX_CHUNK, Batch


def logits(
    bundle: options.BundlePath,
    tokens: Annotated[Path, Option(metavar="IN.npy", help="A vector of token ids.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.npy")],
    chunk: Annotated[int, Option(min=1, max=MAX_CHUNK, help="Tokens fed at a time.")] = DEFAULT_CHUNK,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
) -> None:
    """Write float32 logits for every token, through the real cache."""
    opened, settings = open_bundle(bundle), load_settings(threads=threads, context=context, device=device, kv=kv)
    vocabulary_size, limit = opened.manifest.spec.vocabulary_size, settings.context or opened.manifest.context
    ids = _read_ids(tokens, vocabulary_size)
    if len(ids) > limit:
        raise UserError(f"{len(ids)} tokens exceed the context of {limit}; raise --context")
    executor = load_executor(opened, settings, chunk)
    with output.open("wb") as file:  # row by row: the whole can be larger than memory
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(ids), vocabulary_size)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(ids), chunk):
            piece = ids[start : start + chunk]
            file.write(executor.run(Batch(piece, range(len(piece)))).data)


def tokenize(model: options.ModelPath, as_json: Annotated[bool, Option("--json", hidden=True)] = True) -> None:
    """Turn standard input into a JSON list of token ids, without BOS."""
    if model.is_dir():
        vocabulary = open_bundle(model).vocabulary()
    else:
        from converters.reading.model_file import open_model_file  # serving imports no converter code
        from converters.vocabulary import read_vocabulary

        vocabulary = read_vocabulary(open_model_file(model).metadata)
    print(json.dumps(Tokenizer(vocabulary).encode(read_standard_input())))


def _read_ids(path: Path, vocabulary_size: int) -> list[int]:
    try:
        ids = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise UserError(f"{path} is not a .npy file of numbers; save the ids with numpy.save") from error
    if ids.dtype.kind not in "iu" or ids.ndim == 0 or not 0 < ids.size == ids.shape[-1]:
        raise UserError(f"{path} holds {ids.dtype} of shape {ids.shape}; give one row of integers")
    if ids.min() < 0 or ids.max() >= vocabulary_size:
        raise UserError(f"{path} has ids from {ids.min()} to {ids.max()}; this model's are 0 to {vocabulary_size - 1}")
    return [int(token) for token in ids.ravel()]

"""`edgellm logits` and `edgellm tokenize`: the raw results, for comparing with other runtimes."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from common.errors import UserError
from edge.api.pictures import CANNOT_SEE, Picture
from edge.cli import options
from edge.cli.terminal import read_pictures, read_standard_input
from edge.engine.loading import load_with_sight
from edge.settings import Settings, load_settings
from edge.text.tokenizer import Tokenizer
from edge.vision.layouts import Size, budget_of, lay_out
from edge.vision.sight import Encoding
from edge.vision.spans import Span, View, overlapping
from npu.bundle.reader import Bundle, open_bundle
from npu.executor import DEFAULT_CHUNK, MAX_CHUNK, Batch
from npu.vision.spec import PLACEHOLDERS


def logits(
    bundle: options.BundlePath,
    tokens: Annotated[Path, Option(metavar="IN.npy", help="A vector of token ids.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.npy")],
    chunk: Annotated[int, Option(min=1, max=MAX_CHUNK, help="Tokens fed at a time.")] = DEFAULT_CHUNK,
    image: options.Images = None,
    image_tokens: options.ImageTokens = None,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
) -> None:
    """Write float32 logits for every token, through the real cache. Pictures fill the placeholders among the tokens."""
    opened = open_bundle(bundle)
    settings = load_settings(threads=threads, context=context, device=device, kv=kv, image_tokens=image_tokens)
    vocabulary_size, limit = opened.manifest.spec.vocabulary_size, settings.context or opened.manifest.context
    ids = _read_ids(tokens, vocabulary_size)
    if len(ids) > limit:
        raise UserError(f"{len(ids)} tokens exceed the context of {limit}; raise --context")
    settings, spans = _place(opened, settings, ids, read_pictures(image)) if image else (settings, [])
    for span in spans:
        ids[span.start : span.stop] = span.view.ids()
    executor, sight = load_with_sight(opened, settings, chunk)
    with output.open("wb") as file:  # row by row: the whole can be larger than memory
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(ids), vocabulary_size)}
        np.lib.format.write_array_header_1_0(file, header)
        start, encoding = 0, Encoding()
        while start < len(ids):
            stop = min(len(ids), sight.chunk_stop(spans, start, start + chunk) if sight else start + chunk)
            batch = Batch(ids[start:stop], range(stop - start))
            while sight and sight.encode_step(overlapping(spans, start, stop), encoding):
                pass
            file.write(executor.run(sight.with_pictures(batch, spans, start) if sight else batch).data)
            start = stop


def tokenize(model: options.ModelPath, as_json: Annotated[bool, Option("--json", hidden=True)] = True) -> None:
    """Turn standard input into a JSON list of token ids, without BOS."""
    if model.is_dir():
        vocabulary = open_bundle(model).vocabulary()
    else:
        from converters.reading.model_file import open_model_file  # serving imports no converter code
        from converters.vocabulary import read_vocabulary

        vocabulary = read_vocabulary(open_model_file(model).metadata)
    print(json.dumps(Tokenizer(vocabulary).encode(read_standard_input())))


def _place(bundle: Bundle, settings: Settings, ids: list[int], pictures: list[Picture]) -> tuple[Settings, list[Span]]:
    """The pictures' views over the placeholders. Without the setting, any budget that fits them will do."""
    if (vision := bundle.manifest.vision) is None:
        raise UserError(CANNOT_SEE)
    placeholder = PLACEHOLDERS[vision.spec.family]
    is_held = np.array(ids) == bundle.vocabulary().tokens.index(placeholder)
    starts, stops = np.flatnonzero(np.diff(is_held, prepend=False, append=False)).reshape(-1, 2).T.tolist()
    runs = [stop - start for start, stop in zip(starts, stops, strict=True)]
    longest = max(runs, default=0)
    budgets = (None, 0, *range(longest, 2 * longest)) if settings.image_tokens is None else (settings.image_tokens,)
    for image_tokens in budgets:
        budget = budget_of(vision.spec, image_tokens)
        layouts = [(each, lay_out(vision.spec, Size(*each.header[:2]), budget)) for each in pictures]
        views = [View(picture, layout, index) for picture, layout in layouts for index in range(len(layout.boxes))]
        spans = list(map(Span, starts, views))
        if len(views) == len(starts) and [span.stop for span in spans] == stops:
            return settings.model_copy(update={"image_tokens": image_tokens}), spans
    raise UserError(f"the pictures do not fit the tokens' runs of {placeholder}, {runs}; give their --image-tokens")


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

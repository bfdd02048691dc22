"""From a 1080p JPEG to the first token: a bundle against llama.cpp's `mtmd` on its GGUF files, in alternating runs."""

import argparse
import io
import tempfile
from pathlib import Path
from statistics import median

import gguf
import numpy as np
from PIL import Image

from benchmarks.backends.backend import Setup
from benchmarks.isolation import Isolated
from edge.api.pictures import Picture
from edge.api.request import Request
from npu.bundle.reader import open_bundle

QUESTION = "Who is at the door? Answer in one sentence."
# What the families' templates write around a picture and the question.
PROMPTS = {
    "idefics3": ("<|im_start|>User:", f"{QUESTION}<end_of_utterance>\nAssistant:"),
    "qwen35": ("<|im_start|>user\n", f"{QUESTION}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"),
    "gemma4": ("<bos><|turn>user\n", f"{QUESTION}<turn|>\n<|turn>model\n"),
}
LONG_SIDE_KEY = "clip.vision.preproc_image_size"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("mmproj", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    spec = open_bundle(options.bundle).manifest.vision.spec
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(options.gguf, options.bundle, options.threads, 4096, state_dir=Path(scratch))
        mmproj = (
            with_long_side(options.mmproj, spec.tile_size, Path(scratch, "mmproj.gguf"))
            if spec.tile_size
            else options.mmproj
        )
        with Isolated("engine", setup) as ours, Isolated("mtmd", setup) as peer:
            print(f"llama.cpp has {peer.call('features')}")
            peer.call("open", mmproj, spec.default_tokens)
            results = []
            for picture in map(snapshot, range(options.rounds + 1)):  # each is new to every cache
                request = Request(prompt=QUESTION, images=(Picture(data=picture),), max_tokens=1, temperature=0)
                results.append(
                    (*ours.call("first_token", request), *peer.call("first_token_of", picture, *PROMPTS[spec.family]))
                )
            peaks = ours.peak_bytes() / 1e9, peer.peak_bytes() / 1e9
    our_tokens, our_seconds, their_tokens, their_seconds = zip(*results[1:], strict=True)
    ratios = [theirs / own for own, theirs in zip(our_seconds, their_seconds, strict=True)]
    print(f"tokens evaluated: {our_tokens[-1]} / {their_tokens[-1]}")
    print(f"the first picture after a start: {results[0][1]:.2f} / {results[0][3]:.2f} s")
    print(
        f"first token: {median(our_seconds):.2f} / {median(their_seconds):.2f} s, "
        f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    )
    print(f"peak memory: {peaks[0]:.2f} / {peaks[1]:.2f} GB")


def snapshot(seed: int) -> bytes:
    """Smooth shapes with grain, of about a camera's size in bytes."""
    rng = np.random.default_rng(seed)
    shapes = Image.fromarray(rng.integers(0, 240, (18, 32, 3), np.uint8)).resize((1920, 1080), Image.Resampling.BICUBIC)
    pixels = np.minimum(np.asarray(shapes), 240) + rng.integers(0, 16, (1080, 1920, 1), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def with_long_side(mmproj: Path, side: int, copy: Path) -> Path:
    """llama.cpp has no budget for SmolVLM, but takes the picture's size from the file."""
    copy.write_bytes(mmproj.read_bytes())
    reader = gguf.GGUFReader(copy, "r+")
    field = reader.fields[LONG_SIDE_KEY]
    field.parts[field.data[0]][0] = side
    reader.data.flush()
    return copy


if __name__ == "__main__":
    main()

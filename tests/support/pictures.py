"""The vision oracles, and pictures of our own."""

import base64
import io
import json

import numpy as np
from PIL import Image

from edge.api.parsing import parse_request
from tests.oracles.models import seeded_picture_oracle
from tests.support.outside import has_shared, shared

ORACLES = ("idefics3", "qwen35", "gemma4", "gemma4_bidir", "gemma4_unified")


def oracle_file(name, ending):
    """That of ../shared if it can be, since llama.cpp's converter wrote those."""
    return (shared("vision/oracles") if has_shared() else seeded_picture_oracle(name)) / f"{name}.{ending}"


def oracle_facts(name):
    return json.loads(oracle_file(name, "json").read_text())


def oracle_budget(name):
    return oracle_facts(name).get("image_tokens") or 0


def as_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:image/png;base64,{as_base64(data)}"


def oracle_messages(case):
    """As an OpenAI client sends them."""

    def part(each):
        if each["type"] == "text":
            return each
        return {
            "type": "image_url",
            "image_url": {"url": data_url(oracle_file(*each["file"].split(".", 1)).read_bytes())},
        }

    return [
        each | {"content": each["content"] if isinstance(each["content"], str) else [*map(part, each["content"])]}
        for each in case["messages"]
    ]


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def blotches(seed, size=(320, 224)):
    colours = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def asking(text, *seeds, **fields):
    images = [as_base64(saved(blotches(seed))) for seed in seeds]
    return parse_request({"prompt": text, "images": images, "temperature": 0, "max_tokens": 6} | fields)

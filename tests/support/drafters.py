"""Small models with drafters of their own."""

import numpy as np

from boards.profile import find_board
from converters.convert import convert
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor
from tests.support.models import RECURRENT_SHAPES, SHAPES, TinyModel

WITHOUT_DRAFTER = {"assisted": "shared-kv", "predicting": "delta"}  # the shapes with the same weights


def assistant_for(shape):
    main = TinyModel(**SHAPES[shape])
    model = TinyModel(**SHAPES[shape] | {"layers": 2, "width": 32, "local": (0,), "shared": 2, "per_layer": 0})
    model.keys |= {"gemma4.embedding_length_out": main.width, "gemma4.nextn_predict_layers": 2}
    model.architecture = "gemma4-assistant"
    model.keys = {key.replace("gemma4.", "gemma4-assistant."): value for key, value in model.keys.items()}
    model.matrix("nextn.pre_projection", model.width, 2 * main.width)
    model.matrix("nextn.post_projection", main.width, model.width)
    return model


def predicting_model():
    """The shape "delta", and a prediction block."""
    shape = RECURRENT_SHAPES["delta"]
    model, block = TinyModel(**shape | {"layers": shape["layers"] + 1}), f"blk.{shape['layers']}.nextn."
    model.keys["qwen35.nextn_predict_layers"] = 1
    model.matrix(block + "eh_proj", model.width, 2 * model.width)
    for name in ("enorm", "hnorm", "shared_head_norm"):
        model.vector(block + name, model.width)
    return model.endless()


def drafting_executor(folder, shape, tiny, **options):
    """Of a shape in WITHOUT_DRAFTER."""
    if shape == "assisted":
        model, assistant = tiny("shared-kv"), assistant_for("shared-kv").write(folder / "assistant.gguf")
    else:
        model, assistant = predicting_model().write(folder / "model.gguf"), None
    convert(model, folder / "bundle", find_board("generic"), "cpu", drafter=assistant)
    return open_executor(open_bundle(folder / "bundle"), ExecutorOptions(**options))


def guesses(executor, inputs):
    """The drafter's logits after each of these tokens."""
    rows, later = [], iter(inputs[1:])
    executor.drafter.guess(inputs[0], lambda logits: rows.append(logits) or next(later, None))
    return np.array(rows)

"""Small models with drafters of their own."""

import numpy as np

from boards.profile import find_board
from converters.convert import convert
from edge.engine.speculation.costs import StepCosts
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor
from tests.support.models import RECURRENT_SHAPES, SHAPES, TinyModel

# The shapes with the same weights. The last two have a draft model: the model itself, and a recurrent one.
WITHOUT_DRAFTER = {"assisted": "shared-kv", "predicting": "delta", "twin": "shared-kv", "paired": "llama"}


def assistant_for(shape, width=32):
    main = TinyModel(**SHAPES[shape])
    model = TinyModel(**SHAPES[shape] | {"layers": 2, "width": width, "local": (0,), "shared": 2, "per_layer": 0})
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
    elif shape in ("twin", "paired"):
        model, assistant = tiny(WITHOUT_DRAFTER[shape]), tiny("shared-kv" if shape == "twin" else "delta")
    else:
        model, assistant = predicting_model().write(folder / "model.gguf"), None
    convert(model, folder / "bundle", find_board("generic"), "cpu", drafter=assistant)
    return open_executor(open_bundle(folder / "bundle"), ExecutorOptions(**options))


def drafts(executor, inputs):
    """The drafter's logits after each of these tokens."""
    rows, later = [], iter(inputs[1:])
    executor.drafter.draft(inputs[0], lambda logits: rows.append(logits) or next(later, None))
    return np.array(rows)


def never_back_off(runner):
    """Its drafter seems free and mostly right, and further tokens cheap, whatever the clock says."""
    stats = runner.engine.speculator.stats
    stats.score = stats.time_draft = stats.earn = lambda *_: None
    stats.chance, stats.steps.of, stats.credit = lambda _: 0.8, lambda size: 0.9 + 0.1 * size, 1e6


def steps_costing(extra_token):
    steps = StepCosts()
    for size in (1, 2, 2):
        steps.record(size, 1 + (size - 1) * extra_token)
    return steps

"""Chooses a model among a repository's GGUF files, by their names."""

import re
from pathlib import PurePosixPath

from common.errors import UserError
from converters.reading.model_file import PART_NAME

PREFERRED_QUANTS = ("Q4_K_M", "Q4_0", "Q8_0")
PROJECTOR_QUANTS = ("Q8_0", "F16", "BF16", "F32")
SHORT_NAMES = {"FP16": "F16", "FP32": "F32", "Q8": "Q8_0"}
NOT_MODELS = re.compile(r"mmproj|^(?!.*Q\d).*imatrix", re.IGNORECASE)  # "NAME-Q4_0-imatrix" is a model
# "mtp-NAME" and "MTP/NAME" are drafters.
DRAFTER_PREFIX = re.compile(r"(^|/)(mtp|draft|drafter|dflash|eagle3?)[-._/]", re.IGNORECASE)
# "NAME-MTP-Q4_0" may be a drafter or a whole model that includes one.
DRAFTER_WORD = re.compile(r"[-._](mtp|draft|drafter|assistant|dflash|eagle3?)([-._/]|$)", re.IGNORECASE)
ASSISTANT_WORD = re.compile(r"gemma|assistant", re.IGNORECASE)


def is_model_gguf(name: str) -> bool:
    return name.endswith(".gguf") and not (NOT_MODELS.search(name) or DRAFTER_PREFIX.search(name))


def choose_projector(files: list[str], is_exact: bool = False) -> str | None:
    """The smallest that loses nothing more than a conversion would."""
    names = sorted(name for name in files if name.endswith(".gguf") and "mmproj" in name.lower())
    endings = {name: _endings(re.sub(r"[-._]?mmproj$", "", name.removesuffix(".gguf"))) for name in names}
    wanted = PROJECTOR_QUANTS[is_exact:]
    return next((name for quant in wanted for name in names if quant in endings[name]), names[0] if names else None)


def usual_spelling(quant: str) -> str:
    """`q4-k-m` and `Q4KM` become `Q4_K_M`, `q80` becomes `Q8_0`, and `fp16` becomes `F16`."""
    name = re.sub(r"[-.]", "_", quant.upper())
    if parts := re.fullmatch(r"([IT]?Q\d)_?(K?)_?([A-Z]*|\d)", name):
        name = "_".join(filter(None, parts.groups()))
    return SHORT_NAMES.get(name, name)


def choose_gguf(files: list[str], quant: str | None) -> list[str]:
    """The file with this quantisation or this name, or all its parts."""
    models: dict[str, list[str]] = {}
    for name in sorted(filter(is_model_gguf, files)):
        part = PART_NAME.fullmatch(name)
        models.setdefault(part["stem"] if part else name.removesuffix(".gguf"), []).append(name)
    for names in models.values():
        if any(quant in (name, PurePosixPath(name).name) for name in names):
            return names
    models = {stem: names for stem, names in models.items() if not DRAFTER_WORD.search(stem)} or models
    if quant is None and len(models) == 1:
        return next(iter(models.values()))
    for wanted in [usual_spelling(quant.removesuffix(".gguf"))] if quant else PREFERRED_QUANTS:
        if matches := [stem for stem in models if wanted in _endings(stem)]:
            return models[min(matches, key=len)]
    offered = ", ".join(sorted({re.split(r"[-./]", stem)[-1] for stem in models}))
    raise UserError(f"the repository has no {quant or 'usual'} file; end the name with a colon and one of {offered}")


def choose_assistant(files: list[str], quant: str | None) -> str | None:
    """Gemma 4's, where it lies beside its model, unless a file is named that is no assistant."""
    names = [
        name for name in files if name.endswith(".gguf") and DRAFTER_PREFIX.search(name) and ASSISTANT_WORD.search(name)
    ]
    if quant and quant.endswith(".gguf"):
        return next((name for name in names if quant in (name, PurePosixPath(name).name)), None)
    typed = [name for name in names if quant and usual_spelling(quant) in _endings(name.removesuffix(".gguf"))]
    return min(typed or names, key=len, default=None)


def _endings(stem: str) -> set[str]:
    """What the name could give as its quantisation. Some publishers put a word after it: `q4_0-it`, `Q4_K_M-imat`."""
    stems = {stem, re.sub(r"[-._](it|qat|imat|imatrix|mtp)$", "", stem, flags=re.IGNORECASE)}
    return {
        usual_spelling(each[start.end() :])
        for each in stems
        for start in re.finditer(r"^|[-./]|(?<!Q\d)_", each, re.IGNORECASE)
    }

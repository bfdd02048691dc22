"""What a model's name stands for."""

import re
from dataclasses import dataclass
from pathlib import Path

from common.errors import UserError, nearest
from edge.store import ollama

SHORT_NAMES = {
    "qwen3.5:0.8b": "hf:unsloth/Qwen3.5-0.8B-GGUF",
    "qwen3.5:2b": "hf:unsloth/Qwen3.5-2B-GGUF",
    "qwen3.5:4b": "hf:unsloth/Qwen3.5-4B-GGUF",
    "qwen3.5:9b": "hf:unsloth/Qwen3.5-9B-GGUF",
    "gemma4:e2b": "hf:unsloth/gemma-4-E2B-it-GGUF",
    "gemma4:e4b": "hf:unsloth/gemma-4-E4B-it-GGUF",
    "gemma4:26b": "hf:unsloth/gemma-4-26B-A4B-it-GGUF:UD-Q4_K_M",
    "granite4:350m": "hf:ibm-granite/granite-4.0-350m:Q8_0",
    "smollm2:135m": "hf:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0",
    "smollm2:360m": "hf:HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0",
    "smollm2:1.7b": "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0",
    "smolvlm:256m": "hf:HuggingFaceTB/SmolVLM-256M-Instruct:Q8_0",
    "smolvlm:500m": "hf:HuggingFaceTB/SmolVLM2-500M-Video-Instruct:Q8_0",
}
# Qwen's drafter is in another edition of the model's file, and Gemma's is a file beside the model's.
DRAFTING_EDITIONS = {
    name: reference.replace("-GGUF", "-MTP-GGUF")
    for name, reference in SHORT_NAMES.items()
    if name.startswith("qwen3.5:")
}
ASSISTANTS = {
    name: "hf:" + reference.split(":")[1] for name, reference in SHORT_NAMES.items() if name.startswith("gemma4:")
}
USUAL_SIZES = {"qwen3.5": "4b", "gemma4": "e2b", "granite4": "350m", "smollm2": "1.7b", "smolvlm": "500m"}
HUB_NAME = re.compile(r"(?:hf:/*|(?:https?://)?(?:hf|huggingface)\.co/)(?P<rest>.+?)(?::latest|/)?", re.IGNORECASE)


@dataclass(frozen=True)
class ModelSource:
    name: str  # under which the store keeps it
    file: Path | None = None  # a GGUF file on this machine
    hub_reference: str | None = None  # used if there is no file, or the file is of no use

    @property
    def version(self) -> str | None:
        """It changes with the file."""
        return f"{self.file.name} {self.file.stat().st_size} {self.file.stat().st_mtime_ns}" if self.file else None


def stored_name(text: str) -> str:
    """The same for every spelling of one name."""
    text = text.strip()
    if Path(text).is_file() or (text.lower().endswith(".gguf") and not HUB_NAME.fullmatch(text)):
        return str(Path(text).absolute())
    if on_hub := HUB_NAME.fullmatch(text):
        repository, colon, quant = on_hub["rest"].partition(":")
        return f"hf:{repository}{colon}{quant if '.' in quant else quant.upper()}"
    name = text.lower().removesuffix(":latest")
    return f"{name}:{USUAL_SIZES[name]}" if name in USUAL_SIZES else name


def find_source(text: str) -> ModelSource:
    """It may have neither a file nor a reference: the store may still hold a model whose source is gone."""
    name = stored_name(text)
    if Path(name).is_absolute():
        return ModelSource(name, Path(name) if Path(name).is_file() else None)
    if name.startswith("hf:"):
        return ModelSource(name, ollama.find_model(f"hf.co/{name.removeprefix('hf:')}"), name)
    return ModelSource(name, ollama.find_model(name.removeprefix("ollama:")), SHORT_NAMES.get(name))


def for_header(path: Path) -> Path:
    """For a command that reads only a header: a short name or one of Ollama's becomes what it stands for."""
    source = None if path.exists() or str(path).startswith("hf:") else find_source(str(path))
    return Path(source.hub_reference or source.file or path) if source else path


def unknown_model(text: str) -> UserError:
    if text.startswith(("/", ".", "~")) or Path(text).suffix in (".gguf", ".bundle"):
        return UserError(f"{text} does not exist; check the path, or see `edgellm list`")
    return UserError(
        f"there is no model {text!r:.100}{nearest(text, SHORT_NAMES)}; give a bundle from `edgellm convert`, "
        "a GGUF file, hf:OWNER/REPO, or a name from `edgellm list --available`"
    )

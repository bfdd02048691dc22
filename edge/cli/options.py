"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder made by `edgellm convert`.")]
MODEL_HELP = "A name such as qwen3.5:4b, hf:OWNER/REPO[:QUANT], a GGUF file, or a bundle."
Model = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A GGUF file, a bundle, or hf:OWNER/REPO[:QUANT].")]
PromptText = Annotated[str, Argument(metavar="PROMPT", help="The question, or - to read it from standard input.")]
Projector = Annotated[
    Path | None,
    Option("--mmproj", exists=True, dir_okay=False, help="The model's projector, a GGUF file, to see pictures with."),
]
NoProjector = Annotated[bool, Option("--no-mmproj", help="Leave the repository's projector out: text only.")]
Images = Annotated[
    list[Path] | None,
    Option("--image", exists=True, dir_okay=False, help="A JPEG, PNG or WebP file. May be repeated."),
]
ImageTokens = Annotated[int | None, Option(help="The most tokens of one picture; 0 is the publisher's sizing.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Config = Annotated[Path | None, Option(help="A TOML settings file.")]

Threads = Annotated[int | None, Option(help="Threads. Default: one per big core.")]
Context = Annotated[int | None, Option(help="Tokens in the cache. Default: the bundle's.")]
Device = Annotated[
    str | None, Option(help="auto, CPU, NPU, GPU, NPU+CPU, matmul, graphs or simulator. Default: the target's.")
]
Kv = Annotated[str | None, Option(help="The cache's type: f16 (default), q8_0, q4_0, or f32 for exact arithmetic.")]

Mqtt = Annotated[
    str | None, Option(metavar="URL", help="The broker, `builtin`, or `off`. Default: mqtt://127.0.0.1:1883.")
]
Node = Annotated[str | None, Option(metavar="NAME", help="The daemon's name in its topics.")]
Meter = Annotated[str | None, Option(metavar="KIND:WHERE", help="The power meter. Default: one on the board.")]

System = Annotated[str | None, Option(help="System text.")]
MaxTokens = Annotated[int | None, Option(help="The longest answer. Default: 1024.")]
Temperature = Annotated[float | None, Option(help="0 always takes the likeliest token. Default: 0.7.")]
TopK = Annotated[int | None, Option(help="0 is off. Default: 40.")]
TopP = Annotated[float | None, Option(help="1 is off. Default: 0.95.")]
MinP = Annotated[float | None, Option(help="Default: 0, off.")]
RepeatPenalty = Annotated[float | None, Option(help="Default: 1, off.")]
Seed = Annotated[int | None, Option(help="Makes sampling repeatable.")]
Stop = Annotated[list[str] | None, Option(help="End the answer at this text. May be repeated.")]
Think = Annotated[bool, Option("--think", help="Let a reasoning model reason first.")]

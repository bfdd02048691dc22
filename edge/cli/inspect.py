"""`edgellm inspect`"""

from itertools import groupby
from pathlib import Path

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table

from edge.cli.options import AsJson, ModelPath
from npu.bundle.reader import open_bundle
from npu.spec import Layer, ModelSpec


class Description(BaseModel):
    name: str
    target: str | None = None  # of a bundle
    context: int | None = None
    tensor_types: dict[str, int]
    spec: ModelSpec


def inspect(model: ModelPath, as_json: AsJson = False) -> None:
    """Show a model's layers, windows, KV sharing and tensor types."""
    description = _describe(model)
    if as_json:
        print(description.model_dump_json())
        return
    spec = description.spec
    print(f"{description.name}: {spec.architecture}, {len(spec.layers)} layers, width {spec.width}")
    print(f"Vocabulary {spec.vocabulary_size}, trained context {spec.trained_context}")
    if description.target:
        print(f"Bundle for {description.target}, context {description.context}")
    print("Tensor types:", ", ".join(f"{name} ({count})" for name, count in description.tensor_types.items()))
    table = Table("Layers", "Attention", "Heads/KV", "Head size", "KV", "Feed-forward", box=box.SIMPLE)
    for cells, group in groupby(enumerate(spec.layers), lambda numbered: _cells(*numbered)):
        first, *rest = (index for index, _ in group)
        table.add_row(f"{first}-{rest[-1]}" if rest else str(first), *cells)
    Console().print(table)


def _describe(path: Path) -> Description:
    if path.is_dir():
        manifest = open_bundle(path).manifest
        return Description(
            name=manifest.source.name,
            target=manifest.target,
            context=manifest.context,
            tensor_types=manifest.source.tensor_types,
            spec=manifest.spec,
        )
    from converters.architectures.registry import read_model  # serving imports no converter code
    from converters.reading.model_file import open_model_file
    from converters.sources.headers import is_on_hub, open_header

    model = open_header(path) if is_on_hub(path) else open_model_file(path)
    return Description(name=model.name, tensor_types=model.type_counts(), spec=read_model(model)[0])


def _cells(index: int, layer: Layer) -> tuple[str, ...]:
    attention = layer.attention
    experts = f" + {layer.experts.used} of {layer.experts.count} x {layer.experts.size}" if layer.experts else ""
    own = "own, K=V" if attention.value_from_key else "own"
    return (
        f"window {attention.window}" if attention.window else "global",
        f"{attention.heads}/{attention.kv_heads}",
        str(attention.head_size),
        own if attention.kv_layer == index else f"shares {attention.kv_layer}",
        f"{layer.feed_forward.size}{experts} {layer.feed_forward.activation}",
    )

"""`edgellm inspect`"""

from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, field_serializer
from rich import box
from rich.console import Console
from rich.table import Table

from edge.cli.options import AsJson, ModelPath
from edge.store.names import for_header
from npu.bundle.manifest import ShortlistCheck
from npu.bundle.reader import open_bundle
from npu.spec import DeltaRule, DenseAndExperts, Experts, FeedForward, Layer, Mixer, ModelSpec, ShortConvolution


class Description(BaseModel):
    name: str
    target: str | None = None  # of a bundle
    context: int | None = None
    tensor_types: dict[str, int]
    spec: ModelSpec
    draft_model: str | None = None  # its name
    shortlist: ShortlistCheck | None = None

    @field_serializer("spec")
    def _with_released_fields(self, spec: ModelSpec) -> dict[str, Any]:
        """Each layer also has `attention` and `experts`, null where it has none."""
        fields, attentions = spec.model_dump(), spec.attention_layers
        for index, layer in enumerate(fields["layers"]):
            layer |= {"attention": attentions.get(index), "experts": spec.layers[index].experts}
        return fields


def inspect(model: ModelPath, as_json: AsJson = False) -> None:
    """Show a model's layers, windows, KV sharing and tensor types."""
    description = _describe(for_header(model))
    if as_json:
        print(description.model_dump_json())
        return
    spec = description.spec
    print(f"{description.name}: {spec.architecture}, {len(spec.layers)} layers, width {spec.width}")
    print(f"Vocabulary {spec.vocabulary_size}, trained context {spec.trained_context}")
    if spec.drafter:
        print(f"Drafter: {spec.drafter.kind}, width {spec.drafter.width}, layers: {len(spec.drafter.layers)}")
    if description.draft_model:
        print(f"Draft model: {description.draft_model}")
    if check := description.shortlist:
        print(
            f"Shortlist: {'used' if check.is_safe and check.saves_time else 'not used'} by default; it found "
            f"{check.recall:.2%} of the top tokens, and reads {check.bytes_share:.0%} of the head"
        )
    if description.target:
        print(f"Bundle for {description.target}, context {description.context}")
    print("Tensor types:", ", ".join(f"{name} ({count})" for name, count in description.tensor_types.items()))
    table = Table("Layers", "Mixer", "Heads/KV", "Head size", "KV", "Feed-forward", box=box.SIMPLE)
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
            draft_model=manifest.draft_model.source.name if manifest.draft_model else None,
            shortlist=manifest.shortlist,
        )
    from converters.architectures.registry import read_model  # serving imports no converter code
    from converters.reading.model_file import open_model_file
    from converters.sources.headers import is_on_hub, open_header

    model = open_header(path) if is_on_hub(path) else open_model_file(path)
    return Description(name=model.name, tensor_types=model.type_counts(), spec=read_model(model, drafts=True)[0])


def _cells(index: int, layer: Layer) -> tuple[str, ...]:
    return *_mixer_cells(index, layer.mixer), _feed_forward_cell(layer.feed_forward)


def _mixer_cells(index: int, mixer: Mixer) -> tuple[str, str, str, str]:
    match mixer:
        case DeltaRule():
            return "delta rule", f"{mixer.value_heads}/{mixer.key_heads}", str(mixer.head_size), "recurrent"
        case ShortConvolution():
            return f"convolution {mixer.taps}", "", "", "recurrent"
    own = "own, K=V" if mixer.value_from_key else "own"
    return (
        f"window {mixer.window}" if mixer.window else "global",
        f"{mixer.heads}/{mixer.kv_heads}",
        str(mixer.head_size),
        own if mixer.kv_layer == index else f"shares {mixer.kv_layer}",
    )


def _feed_forward_cell(feed_forward: FeedForward) -> str:
    match feed_forward:
        case DenseAndExperts():
            return f"{feed_forward.size} + {_feed_forward_cell(feed_forward.experts)}"
        case Experts():
            shared = f"{feed_forward.shared_size} + " if feed_forward.shared_size else ""
            return (
                f"{shared}{feed_forward.used} of {feed_forward.count} x {feed_forward.size} {feed_forward.activation}"
            )
    return f"{feed_forward.size} {feed_forward.activation}"

"""Brings the fields of an older manifest to the current format. What is malformed is left for validation to refuse."""

from typing import Any


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    spec = fields.get("spec")
    if fields["format_version"] > 1 or not isinstance(spec, dict) or not isinstance(spec.get("layers"), list):
        return fields
    if isinstance(offloads := fields.get("offloads"), list):
        fields = fields | {"offloads": [_offload_of_format_1(offload) for offload in offloads]}
    return fields | {"spec": spec | {"layers": [_layer_of_format_1(layer) for layer in spec["layers"]]}}


def _layer_of_format_1(layer: Any) -> Any:
    """It had `attention`, a dense `feed_forward`, and Gemma 4's `experts` or null."""
    match layer:
        case {"attention": mixer, "feed_forward": dict(feed_forward), "experts": None | dict() as experts, **rest}:
            if experts is not None:
                feed_forward = feed_forward | {"kind": "gated+experts", "experts": experts | {"has_scales": True}}
            return {"mixer": mixer, "feed_forward": feed_forward, **rest}
    return layer


def _offload_of_format_1(offload: Any) -> Any:
    """Each was a graph."""
    return {"graph_bytes": offload.get("device_bytes")} | offload if isinstance(offload, dict) else offload

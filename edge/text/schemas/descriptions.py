"""Puts a schema's descriptions into words for the prompt. The grammar holds the rest of it."""

import json
from collections.abc import Iterator

from edge.text.schemas.limits import Deadline, SchemaError
from edge.text.schemas.reading import Node, read_schema

HEADING = "Answer in JSON with these fields:"
LONGEST_PATH = 200  # characters; it is repeated in each line below it
WHOLE = "the whole answer"


def described(source: Node) -> str:
    """Empty for a schema without descriptions, and for an unsound one, which its grammar refuses."""
    try:
        schema = read_schema(source, Deadline())
        lines = list(_Walk(schema.definitions).lines(schema.root, ""))
    except (SchemaError, RecursionError):
        return ""
    return "\n".join([HEADING, *dict.fromkeys(lines)]) if lines else ""


class _Walk:
    """Visits each definition once, so that recursion ends and the text is no longer than the schema allows."""

    def __init__(self, definitions: dict[str, Node]) -> None:
        self._definitions = definitions
        self._described_at: dict[str, str] = {}  # the path of a definition's lines; empty if it has none

    def lines(self, node: Node, path: str) -> Iterator[str]:
        path = path[-LONGEST_PATH:]
        if text := node.get("description", "").strip():
            value = f" = {json.dumps(node['const'], ensure_ascii=False)}" if "const" in node else ""
            yield f"- {path or WHOLE}{value} ({text})"  # after a colon, a small model copies the text as the value
        if "$ref" in node:
            yield from self._referred(node["$ref"], path)
        for key, child in node.get("properties", {}).items():
            yield from self.lines(child, f"{path}.{key}" if path else key)
        for index, child in enumerate(node.get("prefixItems", ())):
            yield from self.lines(child, f"{path}[{index}]")
        yield from self.lines(node["items"], f"{path}[]") if "items" in node else ()
        for child in filter(None, (*node.get("patternProperties", {}).values(), node.get("additionalProperties"))):
            yield from self.lines(child, f"{path}.*" if path else "*")
        for child in (child for keyword in ("allOf", "anyOf", "oneOf") for child in node.get(keyword, ())):
            yield from self.lines(child, path)

    def _referred(self, reference: str, path: str) -> list[str]:
        if reference in self._described_at:
            first = self._described_at[reference]
            return [f"- {path} (like {first})"] if first and first != path else []
        self._described_at[reference] = ""
        lines = list(self.lines(self._definitions[reference], path))
        self._described_at[reference] = path if lines else ""
        return lines

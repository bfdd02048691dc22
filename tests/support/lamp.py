"""A schema and a tool that any model can fill."""

SCHEMA = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}},
    "required": ["on"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "lamp", "parameters": SCHEMA}}]

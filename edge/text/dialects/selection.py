"""A template shows by its markers which dialect its model speaks."""

from edge.text.dialects import llama3
from edge.text.dialects.dialect import Dialect
from edge.text.dialects.gemma4 import Gemma4Dialect
from edge.text.dialects.tagged_json import TaggedJsonDialect


def dialect_of(template: str) -> Dialect:
    if Gemma4Dialect.call.opening in template:
        return Gemma4Dialect()
    if llama3.TEMPLATE_SIGN in template:
        return llama3.Llama3Dialect()
    return TaggedJsonDialect(is_native=TaggedJsonDialect.call.opening in template)

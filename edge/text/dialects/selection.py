"""A template shows by its markers which dialect its model speaks."""

from edge.text.dialects import lfm2, llama3, mistral, qwen_xml
from edge.text.dialects.dialect import Dialect
from edge.text.dialects.gemma4 import Gemma4Dialect
from edge.text.dialects.granite3 import Granite3Dialect
from edge.text.dialects.tagged_json import TaggedJsonDialect


def dialect_of(template: str) -> Dialect:
    if Gemma4Dialect.call.opening in template:
        return Gemma4Dialect()
    if llama3.TEMPLATE_SIGN in template:
        return llama3.Llama3Dialect()
    if Granite3Dialect.call.opening in template:
        return Granite3Dialect()
    if lfm2.TEMPLATE_SIGN in template or lfm2.Lfm2Dialect.call.opening in template:
        return lfm2.Lfm2Dialect()
    if mistral.MistralDialect.call.opening in template:
        if mistral.ARGUMENTS not in template:
            return mistral.MistralListDialect()
        can_think = mistral.MistralDialect.reasoning.opening in template
        return mistral.MistralDialect(has_ids=mistral.CALL_ID in template, can_think=can_think)
    is_native = TaggedJsonDialect.call.opening in template
    if is_native and qwen_xml.TEMPLATE_SIGN in template:
        return qwen_xml.QwenXmlDialect()
    return TaggedJsonDialect(is_native, renders_calls="tool_calls" in template)

"""Qwen3.5 and Qwen3-Coder: a tag for the function and for each parameter, and values without quotes."""

from edge.api.messages import FunctionCall
from edge.text.calls.scanner import Scanner
from edge.text.calls.written import read_tagged_parameters
from edge.text.dialects.dialect import Dialect, Markers, as_json
from edge.text.grammar.lark import Lark, quoted
from edge.text.grammar.values import Notation, Values, verbatim, without
from edge.text.schemas.shapes import Choice, Form, Object, Shape, Text

TEMPLATE_SIGN = "<parameter="
VALUE_END = "\n</parameter>\n"


class QwenXmlDialect(Dialect):
    call = Markers("<tool_call>", "</tool_call>")

    def call_grammar(self, lark: Lark, name: str, arguments: Shape) -> str:
        values = Values(lark, Notation(has_python_words=True))

        def key(name: str | Text) -> str:
            spelt = quoted(name) if isinstance(name, str) else verbatim(name, r"/[^>\n]+/")
            return lark.terminal(rf'"<parameter=" {spelt} ">\n"')

        def alternatives(form: Form) -> list[str]:
            """A string and its closing tag are one terminal, or the string would swallow the start of the tag."""
            if isinstance(form, Text):
                return [lark.terminal(f"{verbatim(form, without(VALUE_END.strip()))} {quoted(VALUE_END)}")]
            if isinstance(form, Choice):
                words = [as_json(value) for value in form.values if not isinstance(value, str)]
                return [lark.text(*(each + VALUE_END for each in dict.fromkeys([*map(str, form.values), *words])))]
            return [f"{values.value((form,))} {lark.text(VALUE_END)}"]

        def value(shape: Shape) -> str:
            return lark.rule(*(each for form in shape for each in alternatives(form)))

        opening, closing = lark.text(f"\n<function={name}>\n"), lark.text("</function>\n")
        bodies = (values.members(form, key, value, "", closing) for form in arguments if isinstance(form, Object))
        return f"{opening} {lark.rule(*bodies)}"

    def call_text(self, call: FunctionCall) -> str:
        parameters = "".join(
            f"<parameter={key}>\n{as_json(value) if isinstance(value, list | dict) else value}{VALUE_END}"
            for key, value in call.arguments.items()
        )
        return f"\n<function={call.name}>\n{parameters}</function>\n"

    def read_calls(self, text: str) -> list[FunctionCall]:
        scanner = Scanner(text)
        scanner.skip_space().expect("<function=")
        return [FunctionCall(name=scanner.until(">\n"), arguments=read_tagged_parameters(scanner))]

"""Writes the grammar of a schema's shape, in any of the notations in which models write values."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from edge.text.grammar.lark import Lark, Members, quoted
from edge.text.grammar.numbers import number_grammar
from edge.text.schemas.patterns import ANYTHING, PatternCondition
from edge.text.schemas.shapes import Array, Choice, Form, Number, Object, Shape, Text

PLAIN_KEY = re.compile(r"[\w.-]+")
SPACE = r"/[ \t\n]{0,32}/"
MAX_KEY_LENGTH = 64  # of a key that the schema does not name
MAX_COUNTED = 4096  # a greater length is left to the validator
# RFC 3339 demands an offset, which a model that was told a local time can only make up.
DATE = r"[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
HOUR_AND_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
TIME = rf"{HOUR_AND_MINUTE}:([0-5][0-9]|60)(\.[0-9]{{1,9}})?(Z|[+-]{HOUR_AND_MINUTE})?"
REGEX_OF_FORMAT = {"time": TIME, "date-time": f"{DATE}T{TIME}"}


@dataclass(frozen=True)
class Notation:
    """A fixed layout lets the grammar force more tokens."""

    quotes: tuple[str, ...] = ('"',)  # inside any but a quotation mark there are no escapes
    comma: str = ", "
    colon: str = ": "
    has_bare_keys: bool = False
    has_python_words: bool = False  # True, False and None, beside JSON's
    is_free: bool = False  # any spacing, and keys with or without quotes


JSON = Notation()
PYTHON = Notation(quotes=('"', "'"), has_python_words=True)


class Values:
    def __init__(self, lark: Lark, notation: Notation, keeps_required_order: bool = False) -> None:
        self._lark = lark
        self._notation = notation
        self._keeps_required_order = keeps_required_order
        self._rules: dict[int, tuple[Shape, str]] = {}  # holding the shape keeps its id from being used again

    def value(self, shape: Shape) -> str:
        if id(shape) not in self._rules:
            self._rules[id(shape)] = shape, self._lark.rule(*map(self._form, shape))
        return self._rules[id(shape)][1]

    def keyword_arguments(self, shape: Shape) -> str:
        """As in Python: `(key=value, ...)`."""
        forms = (form for form in shape if isinstance(form, Object))
        return self._lark.rule(*(self._object(form, "(", "=", ")", has_bare_keys=True) for form in forms))

    def members(
        self, form: Object, key: Callable[[str | Text], str], value: Callable[[Shape], str], comma: str, closing: str
    ) -> str:
        pairs = {name: f"{key(name)} {value(shape)}" for name, shape in form.properties.items()}
        unnamed = (PatternCondition("|".join(map(escaped, pairs)), must_match=False),) if pairs else ()
        others = [(Text(1, MAX_KEY_LENGTH, text.conditions + unnamed), shape) for text, shape in form.others]
        members = Members(
            tuple(pair for name, pair in pairs.items() if name in form.required),
            tuple(pair for name, pair in pairs.items() if name not in form.required),
            tuple(f"{key(text)} {value(shape)}" for text, shape in others),
            self._keeps_required_order,
        )
        return self._lark.unordered(members, comma, closing)

    def _form(self, form: Form) -> str:
        if isinstance(form, Choice):
            return self._choice(form)
        if isinstance(form, Text):
            return self._lark.rule(*(self._text(form, quote) for quote in self._notation.quotes))
        if isinstance(form, Number):
            return number_grammar(self._lark, form)
        if isinstance(form, Array):
            return self._array(form)
        return self._object(form, "{", self._notation.colon, "}", self._notation.has_bare_keys)

    def _choice(self, form: Choice) -> str:
        strings = [value for value in form.values if isinstance(value, str)]
        spellings = (json.dumps, repr) if self._notation.has_python_words else (json.dumps,)
        words = [spell(value) for value in form.values if not isinstance(value, str) for spell in spellings]
        alternatives = [self._strings(strings, quote) for quote in self._notation.quotes if strings]
        return self._lark.rule(*alternatives, *([self._lark.text(*dict.fromkeys(words))] if words else []))

    def _strings(self, strings: list[str], quote: str) -> str:
        lark = self._lark
        if lark.markup_id(quote) is None:
            return lark.text(*(in_quotes(string, quote) for string in strings))
        inside = lark.text(*filter(None, strings))
        return f"{lark.marker(quote)} {inside}{'?' if inside and '' in strings else ''} {lark.marker(quote)}"

    def _text(self, form: Text, quote: str) -> str:
        lark = self._lark
        if quote == '"' and (regex := REGEX_OF_FORMAT.get(form.format or "")):
            form = replace(form, format=None, conditions=form.conditions or (PatternCondition(regex),))
        if quote == '"' and all(condition.must_match for condition in form.conditions):
            least, most = _counted(form.least, form.most)
            stated = {"minLength": least or None, "maxLength": most, "format": form.format}
            patterns = [{"pattern": f"^(?:{condition.regex})$"} for condition in form.conditions]
            fields = {key: value for key, value in (stated | {"allOf": patterns or None}).items() if value is not None}
            return lark.json({"type": "string"} | fields)
        if quote == "'" and form == Text():
            return lark.terminal(r"""/'([^'\\\n]|\\['"\\nrt])*'/""")
        if len(quote) == 1:
            return lark.terminal(f"{quoted(quote)} {verbatim(form, rf'/[^{quote}{_ESCAPED}]*/')} {quoted(quote)}")
        if lark.markup_id(quote) is None:  # one terminal, or the text would swallow the start of the closing quote
            return lark.terminal(f"{quoted(quote)} {verbatim(form, without(quote))} {quoted(quote)}")
        if form.most == 0:
            return self._strings([""], quote)
        inside = lark.terminal(verbatim(replace(form, least=max(form.least, 1)), without(quote)))
        may_be_empty = not form.least and all(condition.holds("") for condition in form.conditions)
        return f"{lark.marker(quote)} {inside}{'?' if may_be_empty else ''} {lark.marker(quote)}"

    def _array(self, form: Array) -> str:
        opening, comma, closing = self._opening("["), self._opening(self._notation.comma), self._closing("]")
        least, most = _counted(form.least, form.most)
        items = [self.value(shape) for shape in form.first]
        if not items and most != 0:
            items = [self.value(form.others)]
        tail = closing
        if most is None or most > len(items):
            counts = f"{max(least - len(items), 0)},{'' if most is None else most - len(items)}"
            tail = f"({comma} {self.value(form.others)}){{{counts}}} {closing}"
        # Each ending is spelt out, since a chain of rules as long as the list could overflow llguidance's stack.
        endings = [f"{f' {comma} '.join(items[:count])} {closing}" for count in range(least, min(len(items), 64))]
        return f"{opening} {self._lark.rule(*endings, f' {comma} '.join(items) + f' {tail}')}"

    def _object(self, form: Object, opening: str, colon: str, closing: str, has_bare_keys: bool) -> str:
        def key(name: str | Text) -> str:
            return self._key(name, colon, has_bare_keys)

        comma = self._opening(self._notation.comma)
        return f"{self._opening(opening)} {self.members(form, key, self.value, comma, self._closing(closing))}"

    def _key(self, name: str | Text, colon: str, has_bare_keys: bool) -> str:
        quotes = [quote for quote in self._notation.quotes if len(quote) == 1]
        if isinstance(name, Text):
            bare = verbatim(name, r"/[0-9A-Za-z_.\-]+/")
            enclosed = [
                f"{quoted(each)} {verbatim(name, rf'/[^{each}{_ESCAPED}]*/')} {quoted(each)}" for each in quotes
            ]
        elif PLAIN_KEY.fullmatch(name):
            bare, enclosed = quoted(name), [quoted(in_quotes(name, quote)) for quote in quotes]
        else:
            return f"{self.value((Choice((name,)),))} {self._opening(colon)}"
        spellings = [bare, *enclosed] if self._notation.is_free else [bare] if has_bare_keys else enclosed
        space = SPACE if self._notation.is_free else ""
        return self._lark.terminal(f"({' | '.join(spellings)}) {space} {self._opening(colon)}")

    def _opening(self, mark: str) -> str:
        if self._notation.is_free:
            return self._lark.terminal(f"{quoted(mark.strip())} {SPACE}")
        return self._lark.text(mark)

    def _closing(self, mark: str) -> str:
        return self._lark.terminal(f"{SPACE} {quoted(mark)}") if self._notation.is_free else self._lark.text(mark)


_ESCAPED = r"\\\x00-\x1F"  # as members of a character class


def verbatim(form: Text, alphabet: str) -> str:
    """Part of a terminal: the text with no quotes or escapes, as far as `alphabet` matches it too."""
    least, most = _counted(form.least, form.most)
    conditions = (f"{'' if each.must_match else '~'}/{each.regex}/" for each in form.conditions)
    length = ANYTHING if (least, most) == (0, None) else f"(?s:.){{{least},{'' if most is None else most}}}"
    return f"({' & '.join([f'/{length}/', alphabet, *conditions])})"


def without(marker: str) -> str:
    return f"~/{ANYTHING}{escaped(marker)}{ANYTHING}/"


def escaped(text: Iterable[str]) -> str:
    """A regex for exactly this text."""
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def in_quotes(text: str, quote: str) -> str:
    if len(quote) > 1:
        return quote + text + quote
    as_json = json.dumps(text, ensure_ascii=False)
    return as_json if quote == '"' else "'" + as_json[1:-1].replace('\\"', '"').replace("'", "\\'") + "'"


def _counted(least: int, most: int | None) -> tuple[int, int | None]:
    return min(least, MAX_COUNTED), None if most is None or most > MAX_COUNTED else most

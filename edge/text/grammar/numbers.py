"""Grammars for decimal numbers. llguidance's own refuse some sound ones, such as 20.7 between 20.65 and 20.75."""

import itertools
from fractions import Fraction

from edge.text.grammar.lark import Lark
from edge.text.schemas.shapes import Number, on_grid

WHOLE_DIGITS = 20
LARGEST = Fraction(10**WHOLE_DIGITS - 1)
DECIMALS, MAX_DECIMALS = 12, 20
MAX_LISTED = 1000
ANY_NUMBER = rf"/-?(0|[1-9][0-9]{{0,{WHOLE_DIGITS - 1}}})(\.[0-9]{{1,20}})?([eE][+-]?[0-9]{{1,2}})?/"


def number_grammar(lark: Lark, number: Number) -> str:
    """A multiple of an awkward step, such as 0.3 without bounds, is held only to its decimal places.

    Bounds and steps with more digits than can be written are left to the validator.
    """
    step = number.step
    if number == Number() or (step and (_places(step) > MAX_DECIMALS or step > LARGEST)):
        return lark.terminal(ANY_NUMBER)
    needed = max(_places(each or 0) + 1 for each in (number.least, number.most))
    places = _places(step) if step else min(max(DECIMALS, needed), MAX_DECIMALS)
    scale, grid = 10**places, step or Fraction(1, 10**places)
    bounds, widest = on_grid(number, grid), on_grid(Number(-LARGEST, LARGEST), grid)
    least = int(scale * max(each for each in (bounds.least, widest.least) if each is not None))
    most = int(scale * min(each for each in (bounds.most, widest.most) if each is not None))
    if least > most:
        return lark.terminal(ANY_NUMBER)
    stride = int(grid * scale)
    if stride > 1 and (most - least) // stride < MAX_LISTED:
        return lark.terminal(f"/{'|'.join(_range(each, each, places) for each in range(least, most + 1, stride))}/")
    if stride > 1 and not places:
        limits = {"minimum": bounds.least, "maximum": bounds.most, "multipleOf": step}
        return lark.json({"type": "integer"} | {key: int(each) for key, each in limits.items() if each is not None})
    body = f"/{_range(least, most, places)}/"
    if stride > 1 and scale % stride == 0 and scale // stride < MAX_LISTED:
        fractions = (f"{each:0{places}}".rstrip("0") for each in range(0, scale, stride))
        body += rf" & /-?[0-9]+(\.({'|'.join(fractions)})0*)?/"
    return lark.terminal(body)


def _places(number: Fraction | int) -> int:
    return next(places for places in itertools.count() if 10**places % number.denominator == 0)


def _range(least: int, most: int, places: int) -> str:
    """A regex for the numbers from `least` to `most`, which count in units of the last decimal place."""
    signed = [f"-(?:{_unsigned(max(-most, 1), -least, places)})"] if least < 0 else []
    return "|".join([*signed, _unsigned(max(least, 0), most, places)] if most >= 0 else signed)


def _unsigned(least: int, most: int, places: int) -> str:
    low, high = (str(each).zfill(places + 1) for each in (least, most))
    return "|".join(
        _digits(low if n == len(low) else "1".ljust(n, "0"), high if n == len(high) else "9" * n, places)
        for n in range(len(low), len(high) + 1)
    )


def _digits(low: str, high: str, places: int) -> str:
    """For two equally long runs of digits, of which the last `places` are decimals. Zeros may be left off those."""
    if not low:
        return ""
    point = r"\." if len(low) == places else ""
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    if (low, high) == ("0" + zeros, "9" + nines):
        if len(low) > places:
            return f"[0-9]{{{len(low) - places}}}{_digits('0' * places, '9' * places, places)}"
        return f"(?:{point}[0-9]{{1,{len(low)}}})?"
    first, last = int(low[0]), int(high[0])
    if first == last or (low[1:], high[1:]) == (zeros, nines):
        runs = [(first, last, low[1:], high[1:])]
    else:
        runs = [(first, first, low[1:], nines), (first + 1, last - 1, zeros, nines), (last, last, zeros, high[1:])]
    choices = "|".join(f"[{a}-{b}]{_digits(start, end, places)}" for a, b, start, end in runs if a <= b)
    return f"(?:{point}(?:{choices})){'?' if len(low) <= places and not int(low) else ''}"

"""What the clients send."""

import json
import random

from tests.support.lamp import SCHEMA, TOOLS

HOUSES = [f"You look after house {number}. " + "Its rooms have lamps and blinds. " * 6 for number in range(4)]
CHAIN = {"$ref": "#/$defs/0", "$defs": {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(2000)}}
STORY_SHARE = 0.004
BAD = (
    b'{"prompt": "cut',
    b'{"promt": "hello"}',
    b'{"prompt": "hello", "temperature": "warm"}',
    b'{"prompt": "hello", "schema": {"type": "colour"}}',
    b'{"prompt": ' + b"[" * 5000,
    b"\xc3\x28\xa0\xa1",
    b"x" * (2 << 20),
    json.dumps({"prompt": "word " * 3000}).encode(),
    json.dumps({"messages": [{"role": "user"}] * 50_000}).encode(),
    json.dumps({"prompt": "hello", "schema": CHAIN}).encode(),
)


def question(rng: random.Random) -> str:
    return f"Is lamp {rng.randrange(10_000)} on?"


def good_request(rng: random.Random) -> dict[str, object]:
    variety = rng.choice(
        [
            {},
            {"stream": True},
            {"system": rng.choice(HOUSES)},
            {"conversation": f"room {rng.randrange(8)}"},
            {"schema": SCHEMA, "max_tokens": 48},
            {"tools": TOOLS, "tool_choice": rng.choice(["auto", "required"]), "max_tokens": 96},
        ]
    )
    if rng.random() < STORY_SHARE:
        variety = {"max_tokens": 300, "priority": "background", "system": rng.choice(HOUSES)}
    variety.setdefault("priority", rng.choice(["interactive", "normal", "normal", "normal"]))
    return {"prompt": question(rng), "max_tokens": rng.randint(1, 8), "seed": rng.randrange(1000)} | variety

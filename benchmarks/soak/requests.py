"""What the clients send."""

import json
import random

from tests.support import house
from tests.support.lamp import SCHEMA, TOOLS
from tests.support.pictures import as_base64, blotches, saved

SYSTEMS = [f"You look after house {number}. " + "Its rooms have lamps and blinds. " * 6 for number in range(4)]
CHAIN = {"$ref": "#/$defs/0", "$defs": {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(2000)}}
CONTEXT, STORY_SHARE = 2048, 0.004
PICTURES = [as_base64(saved(blotches(seed, (128, 96)), ("PNG", "JPEG", "WEBP")[seed % 3])) for seed in range(12)]
HOUSE = house.system_text(["Hall Light | light | Hall", "Kettle | switch | Kitchen", "Front Door | lock | Hall"])
HOUSE_TOOLS = [
    tool.model_dump() for tool in house.TOOLS if "Turn" in tool.function.name or "schedule" in tool.function.name
]
# For the matcher, the guard and the model. None may unlock the door without a question.
COMMANDS = ("Turn on the hall light", "Unlock the front door in ten minutes", "I fancy some tea", "Let me in")
KINDS = ("plain", "stream", "system", "conversation", "schema", "tools", "picture", "house")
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
    json.dumps({"prompt": "hello", "images": [PICTURES[0][:200]]}).encode(),
    json.dumps({"prompt": "hello", "images": ["no picture"]}).encode(),
)


def question(rng: random.Random) -> str:
    return f"Is lamp {rng.randrange(10_000)} on?"


def good_request(rng: random.Random, kind: str) -> dict[str, object]:
    conversation = {"conversation": f"room {rng.randrange(8)}"}
    variety = {
        "plain": {},
        "stream": {"stream": True},
        "system": {"system": rng.choice(SYSTEMS)},
        "conversation": conversation,
        "schema": {"schema": SCHEMA, "max_tokens": 48},
        "tools": {"tools": TOOLS, "tool_choice": rng.choice(["auto", "required"]), "max_tokens": 96},
        "picture": {"images": rng.sample(PICTURES, rng.randint(1, 2))} | rng.choice([{}, {}, conversation]),
        "house": {"system": HOUSE, "tools": HOUSE_TOOLS, "prompt": rng.choice(COMMANDS)},
    }[kind]
    if kind == "system" and rng.random() < STORY_SHARE * len(KINDS):
        variety |= {"max_tokens": 300, "priority": "background"}
    variety.setdefault("priority", rng.choice(["interactive", "normal", "normal", "normal"]))
    return {"prompt": question(rng), "max_tokens": rng.randint(1, 8), "seed": rng.randrange(1000)} | variety

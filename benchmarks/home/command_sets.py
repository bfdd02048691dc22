"""Writes the model-labelled command sets as folders that `edgellm eval` reads: command_sets.py REQUEST FOLDER

REQUEST is one that Home Assistant sent. It gives the instructions and the tools; a set may bring its own entities.
"""

import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

SETS = Path(__file__).with_name("sets")
ENTITY_LIST = re.compile(r"(?:^- names: .*\n(?:  .*\n)*)+", re.MULTILINE)
ANSWER = re.compile(r"(?P<tool>\w+) (?P<entities>.+?)(?: (?P<slot>\w+)=(?P<value>.+))?")


def with_entities(system: str, entities: list[str]) -> str:
    """The system text with another house in it. An entity is "NAMES | DOMAIN | AREAS"."""
    listed = "".join("- names: {}\n  domain: {}\n  areas: {}\n".format(*each.split(" | ")) for each in entities)
    return ENTITY_LIST.sub(lambda _: listed, system)


def effects(answer: str) -> list[list[str]]:
    parts = ANSWER.fullmatch(answer)
    assert parts, answer
    values = json.dumps({parts["slot"]: parts["value"]} if parts["slot"] else {})
    return sorted([parts["tool"], entity, values] for entity in parts["entities"].split("+"))


def write_sets(request: dict[str, Any], parent: Path) -> None:
    recorded = request["messages"][0]["content"]
    for path in sorted(SETS.glob("*.toml")):
        source = tomllib.loads(path.read_text())
        system = with_entities(recorded, source["entities"]) if "entities" in source else recorded
        for name, commands in source["sets"].items():
            folder = parent / f"{path.stem}-{name}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "houses.json").write_text(json.dumps({path.stem: {"system": system, "tools": request["tools"]}}))
            common = {"set": folder.name, "house": path.stem, "device_classes": None}
            lines = (
                common | {"text": text, "accepted": [effects(answer) for answer in answers] or [[]]}
                for text, *answers in commands
            )
            (folder / "commands.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
            print(folder)


if __name__ == "__main__":
    write_sets(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))

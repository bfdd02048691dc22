"""Writes the sets of commands and dialogues as folders that `edgellm eval` reads: command_sets.py SHARED FOLDER

SHARED has the recorded requests, which give the instructions and the tools, and the player of the public dialogues,
which gives the house's states. A set may bring its own entities. All the sets here are model-labelled.
"""

import importlib.util
import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

SETS = Path(__file__).with_name("sets")
DIALOGUES = Path(__file__).with_name("dialogues")
LISTED = ["bread", "tomatoes"]  # as the player answers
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


def write_sets(shared: Path, parent: Path) -> None:
    write_commands(json.loads((shared / "home-assistant/request_1.json").read_text()), parent)
    for path in sorted(DIALOGUES.glob("*.jsonl")):
        write_dialogues(path, shared, parent / f"dialogues-{path.stem}")
    write_dialogues(shared / "home-dialogues/dialogues.jsonl", shared, parent / "dialogues-public")


def write_dialogues(path: Path, shared: Path, folder: Path) -> None:
    spec = importlib.util.spec_from_file_location("player", shared / "tools/run_dialogues.py")
    spec.loader.exec_module(player := importlib.util.module_from_spec(spec))
    homes, houses, lines = json.loads((DIALOGUES / "homes.json").read_text()), {}, []
    for dialogue in map(json.loads, path.read_text().splitlines()):
        house = player.House(
            json.loads((shared / "home-assistant" / dialogue["house"]).read_text()),
            {"extended": dialogue.get("extended")},
        )
        name = dialogue.get("home") or dialogue["house"].removesuffix(".json") + "-extended" * bool(
            dialogue.get("extended")
        )
        states = {
            name: {"state": state, "attributes": more, "items": LISTED} for name, (state, more) in house.states.items()
        }
        system = with_entities(house.system, homes[name]) if name in homes else house.system
        houses[name] = {"system": system, "tools": house.tools, "states": states}
        lines.append(json.dumps(dialogue | {"house": name, "set": dialogue.get("language", "en")}) + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "houses.json").write_text(json.dumps(houses))
    (folder / "commands.jsonl").write_text("".join(lines))


def write_commands(request: dict[str, Any], parent: Path) -> None:
    recorded = request["messages"][0]["content"]
    for path in sorted(SETS.glob("*.toml")):
        source = tomllib.loads(path.read_text())
        system = with_entities(recorded, source["entities"]) if "entities" in source else recorded
        for name, commands in source["sets"].items():
            folder = parent / f"{path.stem}-{name}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "houses.json").write_text(json.dumps({path.stem: {"system": system, "tools": request["tools"]}}))
            common = {"set": folder.name, "house": path.stem, "language": source.get("language", "en")}
            lines = (
                common | {"text": text, "accepted": [effects(answer) for answer in answers] or [[]]}
                for text, *answers in commands
            )
            (folder / "commands.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    write_sets(Path(sys.argv[1]), Path(sys.argv[2]))

"""What a look at the machine found."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from common.errors import DeviceMissing


@dataclass(frozen=True)
class Finding:
    name: str
    value: str
    remedy: str | None = None  # it is a fault if it has one


def refuse_faults(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.remedy:
            raise DeviceMissing(f"{finding.name}: {finding.value}; {finding.remedy}")


def device_access(name: str, node: Path, groups: str) -> Finding:
    if os.access(node, os.R_OK | os.W_OK):
        return Finding(name, f"{node} can be used")
    return Finding(name, f"this user may not open {node}", f"add the user to the {groups}, and log in again")


def version_at_least(name: str, version: str, least: str, remedy: str) -> Finding:
    if _numbers(version) >= _numbers(least):
        return Finding(name, version)
    return Finding(name, f"{version} is older than {least}", remedy)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]

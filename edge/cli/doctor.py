"""`edgellm doctor` and `edgellm setup`"""

import importlib
import platform
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel

from boards import clocks
from boards.findings import Finding
from boards.memory import usable_memory
from boards.profile import Board, find_board
from boards.topology import choose_cores
from common.errors import UserError
from edge.cli import options
from edge.daemon.sensors import open_sensors
from edge.engine.budgets import size_here
from edge.settings import Settings, load_settings
from npu.bundle.reader import Bundle, open_bundle
from npu.cpu.library import REMEDY, instruction_sets
from npu.rknn import environment
from npu.targets import TARGETS
from npu.trial import PACKAGES
from power.health.thermal import read_temperatures

METER_SECONDS = 4


class DoctorReport(BaseModel):
    """It has no host name, address or password, so that it can be sent to others."""

    board: str
    healthy: bool
    findings: list[Finding]


def doctor(
    model: Annotated[Path | None, typer.Argument(metavar="[BUNDLE]", help="Default: that of the settings.")] = None,
    config: options.Config = None,
    board: Annotated[str | None, typer.Option(help="Default: this machine.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the board, its drivers and its sensors, and each fault with its remedy. Exit status 1 if there is one."""
    settings = load_settings(config, board=board)
    profile, named = find_board(settings.board, settings.sysfs_root), settings.bundle
    folder = model or (named if named and named.is_dir() else None)
    found = [*examine(settings, open_bundle(folder) if folder else None), *_sensors(settings)]
    report = DoctorReport(board=profile.name, healthy=not any(finding.remedy for finding in found), findings=found)
    lines = (
        f"{each.name:20}{each.value}" + (f"\n{'':20}FAULT: {each.remedy}" if each.remedy else "") for each in found
    )
    print(report.model_dump_json() if as_json else "\n".join(lines))
    raise typer.Exit(0 if report.healthy else 1)


def examine(settings: Settings, bundle: Bundle | None) -> list[Finding]:
    """The machine, our software, and the accelerator's, with what the bundle needs of that."""
    board, root = find_board(settings.board, settings.sysfs_root), settings.sysfs_root
    found = [*_machine(board, root), *_software()]
    if module := TARGETS[board.target].system:
        size = size_here(bundle, settings) if bundle and bundle.manifest.target == board.target else None
        found += importlib.import_module(module).findings(root, size)
    return found


def setup(tool: Annotated[str, typer.Argument(metavar="rknn")]) -> None:
    """Install Rockchip's toolkit in an environment of its own: 1.3 GB, under Rockchip's licence."""
    if tool != "rknn":
        raise UserError(f"there is nothing called {tool!r} to set up; run `edgellm setup rknn`")
    print(f"Installing rknn-toolkit2 {environment.TOOLKIT_VERSION} in {environment.toolkit_folder()}", flush=True)
    environment.install()
    print("Done")


def _machine(board: Board, root: Path) -> Iterator[Finding]:
    memory = usable_memory(root)
    yield Finding("Board", f"{board.name} ({board.description})")
    yield Finding("System", f"{platform.machine()}, Linux {platform.release()}, Python {platform.python_version()}")
    yield Finding("Cores for the model", ", ".join(map(str, choose_cores(board, root=root))))
    yield Finding("Usable memory", "unknown" if memory is None else f"{memory / 2**30:.1f} GiB")
    yield from clocks.findings(root)


def _software() -> Iterator[Finding]:
    for package in PACKAGES:
        versions = [found.version for found in metadata.distributions(name=package)]
        if versions:
            yield Finding(package, versions[0])
    try:
        yield Finding("CPU kernels", ", ".join(instruction_sets()))
    except UserError:
        yield Finding("CPU kernels", "missing, or from another version", REMEDY)
    if environment.is_installed():
        yield Finding("rknn-toolkit2", environment.TOOLKIT_VERSION)


def _sensors(settings: Settings) -> Iterator[Finding]:
    try:
        yield _meter(settings)
    except UserError as error:
        yield Finding("Power meter", "cannot be opened", str(error))
    zones = (f"{name} {celsius:.0f} °C" for name, celsius in read_temperatures(settings.sysfs_root).items())
    yield Finding("Temperatures", ", ".join(zones) or "none")


def _meter(settings: Settings) -> Finding:
    with open_sensors(settings) as sensors:
        if sensors.monitor is None:
            return Finding("Power meter", "none")
        meter, deadline = sensors.monitor.meter, time.monotonic() + METER_SECONDS
        while meter.read() is None:
            if time.monotonic() > deadline:
                remedy = meter.why_silent() or "it may only be slow, as a smart plug is; see `edgellm power`"
                return Finding("Power meter", f"{meter.source} cannot be read", remedy)
            time.sleep(0.1)
        return Finding("Power meter", f"{meter.source}, measuring the {meter.scope}")

"""The units, rules and scripts."""

import subprocess
from pathlib import Path

from common.errors import UserError
from edge.provisioning import layout
from edge.provisioning.tree import Tree


def lay_service(tree: Tree, pin_clocks: bool | None = None) -> None:
    """Without `pin_clocks`, the owner's earlier choice stays."""
    for files, mode in ((layout.SCRIPTS, 0o755), (layout.FILES, 0o644)):
        for source, destination in files.items():
            tree.write(destination, (layout.SOURCES / source).read_bytes(), mode)
    for link, target in layout.LINKS.items():
        tree.link(link, target)
    if pin_clocks:
        tree.link(layout.CLOCKS_LINK, f"../{layout.CLOCKS_LINK.name}")
    elif pin_clocks is not None:
        tree.remove(layout.CLOCKS_LINK)


def remove_all(tree: Tree, with_settings_and_state: bool) -> bool:
    """Returns whether anything was there."""
    if is_running_system(tree) and tree.path(layout.FILES["edgellm.service"]).exists():
        _systemctl("stop", "edgellm.service", "edgellm-prepare.service")
    owned = [*layout.LINKS, layout.CLOCKS_LINK, *layout.FILES.values(), layout.HOME]
    removed = [tree.remove(name) for name in owned + [layout.SETTINGS_FOLDER, layout.STATE] * with_settings_and_state]
    if is_running_system(tree):
        _systemctl("daemon-reload")
    return any(removed)


def is_running_system(tree: Tree) -> bool:
    return tree.root == Path("/") and Path("/run/systemd/system").is_dir()


def _systemctl(*arguments: str) -> None:
    result = subprocess.run(["systemctl", *arguments], capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise UserError(f"systemctl {arguments[0]} failed: {result.stderr:.300}; run this as root")

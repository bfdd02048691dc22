"""Where everything lies on a board."""

from pathlib import Path

SOURCES = Path(__file__).with_name("systemd")

HOME = Path("opt/edgellm")
WHEELS = HOME / "wheels"
MODELS = HOME / "models"
MODEL = HOME / "model.bundle"
PREVIOUS_MODEL = HOME / "previous.bundle"

SETTINGS_FOLDER = Path("etc/edgellm")
SETTINGS = SETTINGS_FOLDER / "edgellm.toml"
CREDENTIALS = SETTINGS_FOLDER / "credentials"
STATE = Path("var/lib/edgellm")

UNITS = Path("etc/systemd/system")
SCRIPTS = {"prepare": HOME / "prepare", "install": HOME / "install", "clocks": HOME / "clocks"}
FILES = {
    "edgellm.service": UNITS / "edgellm.service",
    "edgellm-prepare.service": UNITS / "edgellm-prepare.service",
    "edgellm-clocks.service": UNITS / "edgellm-clocks.service",
    "sysusers.conf": Path("etc/sysusers.d/edgellm.conf"),
    "70-edgellm.rules": Path("etc/udev/rules.d/70-edgellm.rules"),
}
LINKS = {
    Path("usr/local/bin/edgellm"): "../../../opt/edgellm/venv/bin/edgellm",
    UNITS / "multi-user.target.wants/edgellm.service": "../edgellm.service",
}
CLOCKS_LINK = UNITS / "edgellm.service.wants/edgellm-clocks.service"  # as `systemctl enable` makes it

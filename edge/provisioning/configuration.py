"""Puts an owner's settings on the board: secrets become credentials, and the files that they name come along."""

import hashlib
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomlkit

from common.hosts import MDNS_REMEDY, is_mdns_name
from edge.http.address import Address, serves_http
from edge.mqtt.broker import Broker
from edge.provisioning.layout import CREDENTIALS, MODEL, PREVIOUS_MODEL, SETTINGS, SETTINGS_FOLDER, SOURCES
from edge.provisioning.tree import Tree
from edge.settings import CREDENTIALS as SECRETS
from edge.settings import Settings, load_settings, read_settings_text
from power.meters.selection import meter_address

log = logging.getLogger(__name__)
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\s*", re.DOTALL)
COPIES = Path("files")
ORIGIN = SETTINGS_FOLDER / ".provisioned"  # a hash of what was last given


@dataclass
class Configuration:
    text: str
    secrets: dict[str, bytes] = field(default_factory=dict)
    files: dict[Path, bytes] = field(default_factory=dict)
    needs_mdns: bool = field(default=False, repr=False)


def read_configuration(path: Path) -> Configuration:
    """Every file that it names must be on this machine."""
    settings, document = load_settings(path, environment={}), tomlkit.parse(read_settings_text(path))
    meter_address(settings.meter)
    broker = Broker.from_settings(settings) if settings.uses_mqtt else None
    if serves_http(settings):
        Address.from_settings(settings)
    result = Configuration("", _take_secrets(settings, document), needs_mdns=bool(broker and is_mdns_name(broker.host)))

    def copy(source: Path, name: str) -> str:
        result.files[COPIES / name] = source.read_bytes()
        return str(COPIES / name)

    for name, source in (("mqtt_ca", settings.mqtt_ca_file), ("mqtt_cert", settings.mqtt_cert_file)):
        if source:
            document[f"{name}_file"] = copy(source, f"{name}.pem")
    if b"PRIVATE KEY" in (certificate := result.files.get(COPIES / "mqtt_cert.pem", b"")):
        result.secrets.setdefault("mqtt_key", certificate)
        result.files[COPIES / "mqtt_cert.pem"] = b"".join(CERTIFICATE.findall(certificate))
    if settings.warm:
        document["warm"] = [copy(source, f"warm-{index}") for index, source in enumerate(settings.warm)]
    document["bundle"], document["fallback_bundle"] = f"/{MODEL}", f"/{PREVIOUS_MODEL}"
    document.pop("state_dir", None)  # the sandbox allows only its own
    result.text = document.as_string()
    return result


def lay_configuration(tree: Tree, given: Configuration | None) -> bool:
    """The board's own settings stay, unless others are given than last time. Returns whether they were written."""
    tree.folder(CREDENTIALS, 0o700)
    if given and given.needs_mdns and not _resolves_mdns(tree):
        log.warning("the board may not find its broker: %s", MDNS_REMEDY)
    current, origin = tree.path(SETTINGS), tree.path(ORIGIN)
    digest = hashlib.sha256(repr(given).encode()).hexdigest().encode()
    if current.exists() and (given is None or (origin.exists() and origin.read_bytes() == digest)):
        return False
    given = given or Configuration((SOURCES / SETTINGS.name).read_text())
    if current.exists():
        tree.write(SETTINGS.with_suffix(".toml.previous"), current.read_bytes(), 0o600)
        for name in set(SECRETS) - given.secrets.keys():
            if tree.remove(CREDENTIALS / name):
                log.warning("removed the credential %s, which the new settings no longer give", name)
    for name, secret in given.secrets.items():
        tree.write(CREDENTIALS / name, secret, 0o600)
    for path, data in given.files.items():
        tree.write(SETTINGS_FOLDER / path, data)
    tree.write(SETTINGS, given.text.encode())
    tree.write(ORIGIN, digest, 0o600)
    return True


def _resolves_mdns(tree: Tree) -> bool:
    """systemd-resolved does not count: few images turn its mDNS on for their links."""
    path = tree.path(Path("etc/nsswitch.conf"))
    return path.is_file() and bool(re.search(rb"^hosts:[^#\n]*\bmdns", path.read_bytes(), re.MULTILINE))


def _take_secrets(settings: Settings, document: tomlkit.TOMLDocument) -> dict[str, bytes]:
    secrets = {}
    for name in SECRETS:
        if value := getattr(settings, name, None):
            secrets[name] = value.get_secret_value().encode()
        elif path := getattr(settings, f"{name}_file"):
            secrets[name] = path.read_bytes()
        for key in (name, f"{name}_file"):
            document.pop(key, None)
    address = settings.mqtt.get_secret_value().strip()
    if password := urlsplit(address if "://" in address else f"//{address}").password:
        secrets["mqtt_password"] = unquote(password).encode()
        document["mqtt"] = address.replace(f":{password}@", "@", 1)
    return secrets

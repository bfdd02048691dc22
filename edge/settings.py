"""Settings: a flag wins over an `EDGELLM_*` variable, which wins over the TOML file."""

import os
import re
import socket
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import home_assistant_intents
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from boards import sysfs
from common.decoding import decode_text, with_unix_newlines
from common.errors import UserError
from common.validation import describe_faults
from edge.api.request import DEFAULT_MAX_TOKENS, MAX_ANSWER_TOKENS
from edge.text.volatile import HOME_ASSISTANT_LINES
from npu.executor import MAX_CONTEXT, MAX_NPU_DOMAINS, KvType, Mode

FORMAT_VERSION = 1
ENVIRONMENT_PREFIX = "EDGELLM_"
MAX_FILE_BYTES = 1 << 20
CREDENTIALS = ("mqtt_password", "mqtt_key", "http_token")
NODE_FILE = "node-name"
NODE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _default_node() -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname().partition(".")[0])[:64] or "edgellm"


def _default_state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.partition(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "edgellm")


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )

    version: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    bundle: Path | None = None
    fallback_bundle: Path | None = None
    board: str | None = None
    threads: int | None = Field(None, ge=1)
    cores: tuple[NonNegativeInt, ...] = ()
    context: int | None = Field(None, ge=2, le=MAX_CONTEXT)
    device: str | None = None
    fallback_device: str | None = None
    npu_cores: tuple[NonNegativeInt, ...] = ()
    npu_mb: float | None = Field(None, ge=0, le=1 << 20)  # None: what the prefix cache leaves
    npu_domains: int | None = Field(None, ge=1, le=MAX_NPU_DOMAINS)
    rknn_library: Path | None = None
    mode: Mode | None = None
    kv: KvType = "f16"
    max_tokens: int = Field(DEFAULT_MAX_TOKENS, ge=1, le=MAX_ANSWER_TOKENS)
    system: str = ""
    image_tokens: int | None = Field(None, ge=0, le=16_384)  # None: what suits a doorbell; 0: the publisher's sizing
    temperature: float | None = Field(None, ge=0, le=100)  # None, here and below: the model file's own
    top_k: int | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    repeat_penalty: float | None = Field(None, ge=0.01, le=100)

    prefix_cache_mb: float | None = Field(None, ge=0, le=1 << 20)  # None: sized from the model
    suspended_mb: float | None = Field(None, ge=0, le=1 << 20)
    reuse: Literal["exact", "shift"] = "exact"
    shift_min_tokens: int = Field(64, ge=4, le=4096)
    volatile_lines: tuple[str, ...] = HOME_ASSISTANT_LINES
    warm: tuple[Path, ...] = ()
    save_conversations: bool = False
    draft: bool = True
    head: Literal["auto", "full", "shortlist"] = "auto"
    home: Literal["on", "off"] = "on"
    home_examples: Literal["auto", "on", "off"] = "auto"
    language: tuple[str, ...] = Field(("en",), min_length=1, max_length=16)
    home_confirm: Literal["unmatched", "always"] = "unmatched"
    home_guarded: tuple[str, ...] = ()
    home_blinds: tuple[str, ...] = ()
    record_house: bool = False

    node: str = Field(default_factory=_default_node)
    state_dir: Path = Field(default_factory=_default_state_dir)
    sysfs_root: Path = Path("/")
    queue_size: int = Field(16, ge=1, le=1024)
    queue_timeout: float = Field(300, gt=0)
    telemetry_interval: float = Field(10, ge=0.1, le=86_400)
    stall_timeout: float = Field(120, ge=1)

    meter: str = "auto"
    max_watts: float | None = Field(None, gt=0)
    max_celsius: float | None = Field(None, ge=20, le=125)
    eco_watts: float | None = Field(None, gt=0)
    eco_threads: int | None = Field(None, ge=1)
    estimate_idle_watts: float | None = Field(None, ge=0)
    estimate_core_watts: float | None = Field(None, gt=0)
    ledger_interval: float = Field(300, ge=0.1, le=86_400)

    mqtt: SecretStr = SecretStr("mqtt://127.0.0.1")  # it may hold a password
    mqtt_username: str | None = None
    mqtt_password: SecretStr | None = None
    mqtt_password_file: Path | None = None
    mqtt_ca_file: Path | None = None
    mqtt_cert_file: Path | None = None
    mqtt_key_file: Path | None = None
    mqtt_protocol: Literal["auto", "5", "3.1.1"] = "auto"
    mqtt_keepalive: int = Field(30, ge=1, le=65_535)
    mqtt_session_seconds: int | None = Field(None, ge=0, le=3600)
    reply_prefixes: tuple[str, ...] = ("edgellm/",)
    group: str | None = None
    cameras: dict[str, str] = Field(default_factory=dict, max_length=64)  # each one's topic, by its name
    discovery: bool = True
    discovery_prefix: str = Field("homeassistant", pattern=r"^[\w.-]+(/[\w.-]+)*$", max_length=256)

    http: str | None = None
    http_token: SecretStr | None = None
    http_token_file: Path | None = None
    http_origins: tuple[str, ...] = ()
    show_words: bool = False

    @property
    def uses_mqtt(self) -> bool:
        return self.mqtt.get_secret_value().strip().lower() != "off"

    @property
    def session_seconds(self) -> int:
        """A broker would go on giving a group's prompts to an absent member's session."""
        return (0 if self.group else 30) if self.mqtt_session_seconds is None else self.mqtt_session_seconds

    @model_validator(mode="after")
    def _has_a_whole_calibration(self) -> Self:
        if (self.estimate_idle_watts is None) != (self.estimate_core_watts is None):
            raise ValueError("estimate_idle_watts and estimate_core_watts go together; give both, or neither")
        return self

    @field_validator("cores", "npu_cores", mode="before")
    @classmethod
    def _as_the_kernel_lists_them(cls, cores: Any) -> Any:
        try:
            if isinstance(cores, str | int) and not (cores := sorted(sysfs.parse_cpu_list(str(cores).strip("[ ]")))):
                raise ValueError(cores)
        except ValueError:
            raise ValueError('write a list such as [4, 5] or "4-7"') from None
        return cores

    @field_validator("mode", "kv", "head", "reuse", "board", "home_confirm", mode="before")
    @classmethod
    def _in_any_case(cls, word: Any) -> Any:
        return word.strip().lower() if isinstance(word, str) else word

    @field_validator("home", "home_examples", mode="before")
    @classmethod
    def _as_a_switch(cls, word: Any) -> Any:
        word = str(word).strip().lower()
        return {"true": "on", "false": "off"}.get(word, word)

    @field_validator("node", "group")
    @classmethod
    def _fits_a_topic(cls, node: str | None) -> str | None:
        if node is not None and (not NODE_NAME.fullmatch(node) or node == "group"):
            raise ValueError("use up to 64 letters, digits, - and _, other than the word 'group'")
        return node

    @field_validator("mqtt_protocol", "mqtt_password", "http_token", mode="before")
    @classmethod
    def _unquoted_number(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int) else value

    @field_validator("reply_prefixes", "warm", "http_origins", "language", "home_guarded", "home_blinds", mode="before")
    @classmethod
    def _comma_separated(cls, value: Any) -> Any:
        return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value

    @field_validator("cameras", mode="before")
    @classmethod
    def _as_pairs(cls, cameras: Any) -> Any:
        if not isinstance(cameras, str):
            return cameras
        pairs = (pair.partition("=") for pair in cameras.split(",") if pair.strip())
        return {name.strip(): topic.strip() for name, _, topic in pairs}

    @field_validator("cameras")
    @classmethod
    def _are_topics(cls, cameras: dict[str, str]) -> dict[str, str]:
        for name, topic in cameras.items():
            if not (name and topic.isprintable() and re.fullmatch(r"(?!edgellm/)[^#+$][^#+]{0,1023}", topic)):
                example = 'front = "frigate/front/person/snapshot"'
                raise ValueError(f"give each a name and one topic, without wildcards and not ours, such as {example}")
        return cameras

    @field_validator("language")
    @classmethod
    def _as_home_assistant_spells_them(cls, languages: tuple[str, ...]) -> tuple[str, ...]:
        """A region that has no sentences of its own gets its language's, as in Home Assistant."""
        known = {code.lower(): code for code in reversed(home_assistant_intents.get_languages())}
        known = {code.partition("-")[0]: spelt for code, spelt in known.items()} | known | {"no": "nb"}
        codes = []
        for language in (each.strip().lower().replace("_", "-") for each in languages):
            if not re.fullmatch(r"[a-z]{2,3}(-[a-z0-9]{2,8})*", language):
                raise ValueError(f'{language!r} is no language code; write one such as "de" or "pt-BR"')
            codes.append(known.get(language) or known.get(language.partition("-")[0], language))
        return tuple(dict.fromkeys(codes))

    @field_validator("http_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        origins = tuple(origin.strip().lower().removesuffix("/") for origin in origins)
        if not all(re.fullmatch(r"\*|[\w+.*-]+://[^/\s]+", origin) for origin in origins):
            raise ValueError('write each as SCHEME://HOST or SCHEME://HOST:PORT, such as "http://localhost:3000"')
        return tuple(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in origins)

    @field_validator("volatile_lines", mode="before")
    @classmethod
    def _one_to_a_line(cls, value: Any) -> Any:
        """A pattern may hold commas. An empty variable counts as unset, so `[]` turns the rule off."""
        if value is False or (isinstance(value, str) and value.strip() == "[]"):
            return []
        return value.splitlines() if isinstance(value, str) else value

    @field_validator("volatile_lines")
    @classmethod
    def _are_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                if re.match(pattern, ""):
                    raise ValueError(f"{pattern!r} matches every line; give the words that the line begins with")
            except re.error as error:
                raise ValueError(f"{pattern!r} is no regular expression: {error}") from None
        return patterns

    @field_validator("*")
    @classmethod
    def _expand_home(cls, value: Any) -> Any:
        try:
            if isinstance(value, tuple):
                return tuple(item.expanduser() if isinstance(item, Path) else item for item in value)
            return value.expanduser() if isinstance(value, Path) else value
        except RuntimeError:
            raise ValueError("cannot find that home folder; give the full path") from None


def load_settings(config: Path | None = None, environment: Mapping[str, str] = os.environ, **flags: Any) -> Settings:
    """A flag that is None was not given."""
    if config is None and (named := environment.get(ENVIRONMENT_PREFIX + "CONFIG")):
        config = Path(named)
    values = _credentials(environment) | (_node_beside(config) | _read_file(config) if config else {})
    for name in Settings.model_fields.keys() - {"version"}:
        if value := environment.get(ENVIRONMENT_PREFIX + name.upper()):
            values[name] = value
    values |= {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UserError(f"bad setting: {describe_faults(error, Settings.model_fields)}") from None


def _credentials(environment: Mapping[str, str]) -> dict[str, Any]:
    """systemd copies each file of /etc/edgellm/credentials to where only the service can read it."""
    if not (folder := environment.get("CREDENTIALS_DIRECTORY")):
        return {}
    return {f"{name}_file": path for name in CREDENTIALS if (path := Path(folder, f"edgellm_{name}")).exists()}


def _node_beside(config: Path) -> dict[str, Any]:
    """A provisioned board writes its name there on first boot."""
    return {"node": name} if (name := sysfs.read_text(config.with_name(NODE_FILE))) else {}


def read_settings_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES} bytes; give a TOML settings file")
    try:
        return with_unix_newlines(decode_text(data))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def _toml_remedy(text: str, error: str) -> str:
    """Text from a web page or a word processor has characters that only look like TOML's."""
    place = re.search(r"line (\d+), column (\d+)", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    lookalike = "" if found.isascii() else f"replace the {unicodedata.name(found, 'character').lower()} there, and "
    return lookalike + 'write lines such as node = "kitchen"'


def _read_file(path: Path) -> dict[str, Any]:
    """Paths in the file are relative to it."""
    try:
        values = tomllib.loads(text := read_settings_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}; {_toml_remedy(text, str(error))}") from error

    def beside(value: Any) -> Any:
        return path.parent / value if isinstance(value, str) and not value.startswith("~") else value

    for name in values.keys() & Settings.model_fields.keys():
        annotation, value = Settings.model_fields[name].annotation, values[name]
        if annotation in (Path, Path | None):
            values[name] = beside(value)
        elif annotation == tuple[Path, ...]:
            values[name] = [beside(item) for item in (value if isinstance(value, list) else [value])]
    return values

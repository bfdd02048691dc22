import tomllib
from pathlib import Path

import pytest

from common.errors import UserError
from edge.mqtt.broker import Broker
from edge.settings import Settings, load_settings

SAMPLE = Path(__file__).parents[2] / "systemd/edgellm.toml"


def from_text(folder, text, encoding="utf-8", environment=None, **flags):
    (folder / "settings.toml").write_bytes(text.encode(encoding))
    return load_settings(folder / "settings.toml", environment or {}, **flags)


def test_flag_then_environment_then_file(tmp_path):
    environment = {"EDGELLM_NODE": "variable", "EDGELLM_THREADS": "2", "EDGELLM_REPLY_PREFIXES": "a/, b/"}
    settings = from_text(
        tmp_path, 'node = "file"\nthreads = 1\nkv = "f32"', environment=environment, node="flag", kv=None
    )
    assert (settings.node, settings.threads, settings.kv, settings.reply_prefixes) == ("flag", 2, "f32", ("a/", "b/"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    settings = from_text(tmp_path, 'bundle = "küche"\r\nthreads = "2"\r\nmqtt_protocol = 5\r\nnode = 7', encoding)
    assert (settings.bundle, settings.threads, settings.mqtt_protocol, settings.node) == (
        tmp_path / "küche",
        2,
        "5",
        "7",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("thraeds = 2", "'thraeds'.*did you mean 'threads'"),
        ("node = kitchen", "not valid TOML.*line 1"),
        ('node = "a/#"', "node: use up to 64"),
        ("threads = 0", "threads"),
        ("cores = 'big'", "cores.*4-7"),
        ("estimate_idle_watts = 2", "give both"),
        ("version = 2", "version"),
        ('bundle = "~nobody-here/model"', "bundle.*home"),
    ],
)
def test_mistakes_are_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        from_text(tmp_path, text)


def test_the_sample_names_every_setting(tmp_path):
    uncommented = SAMPLE.read_text().replace("\n#", "\n").replace("\n ", "\n# ")
    assert (
        tomllib.loads(uncommented).keys()
        == Settings.model_fields.keys()
        == from_text(tmp_path, uncommented).model_fields_set
    )


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("broker", ("broker", 1883, None, None)),
        (" broker:1884 ", ("broker", 1884, None, None)),
        ("[fd00::7]:1884", ("fd00::7", 1884, None, None)),
        ("fd00::7", ("fd00::7", 1883, None, None)),
        ("MQTT://Broker.local", ("broker.local", 1883, None, None)),
        ("mqtts://me:p%40ss@[::1]/", ("::1", 8883, "me", "p@ss")),
    ],
)
def test_broker_addresses(url, parts):
    settings = load_settings(environment={}, mqtt=url)
    broker = Broker.from_settings(settings)
    assert (broker.host, broker.port, broker.username, broker.password) == parts
    assert "p%40ss" not in repr(settings) and "p@ss" not in repr(broker)


@pytest.mark.parametrize("url", ["http://broker", "mqtt://", "broker:port", "a..b", "mqtt://me:se/cret@broker"])
def test_bad_broker_addresses(url):
    with pytest.raises(UserError, match="bad MQTT address"):
        Broker.from_settings(load_settings(environment={}, mqtt=url))


@pytest.mark.parametrize(
    ("line", "cause"), [('node\u00a0= "a"', "no-break space"), ("node = \u201ca\u201d", "left double quotation mark")]
)
def test_a_character_that_only_looks_right_is_named(tmp_path, line, cause):
    with pytest.raises(UserError, match=f"line 2.*replace the {cause}"):
        from_text(tmp_path, f"threads = 1\n{line}\n")

import subprocess
import sys
from contextlib import closing

import pytest

from power.ledger import Ledger

KILLED_WRITERS = """
import os, pathlib, random, signal, sys, time
from power.ledger import Ledger
rng = random.Random(0)
for _ in range(100):
    if (child := os.fork()) == 0:
        ledger, joules = Ledger(pathlib.Path(sys.argv[1])), 0
        while True:
            os.write(1, f"{ledger.kwh}\\n".encode())
            ledger.save(joules := joules + 100)
    time.sleep(rng.uniform(0.002, 0.03))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "energy.json").write_text('{"format_version": 1, "joules": 13320000}')
    return tmp_path / "energy.json"


def reopened(path, joules=0):
    with closing(Ledger(path)) as ledger:
        ledger.save(joules)
        return ledger.kwh


def test_it_reports_only_what_a_restart_would_find(path):
    assert [reopened(path), reopened(path, 360_000), reopened(path)] == [3.7, 3.8, 3.8]
    path.with_name("energy.json.partial").mkdir()  # so that the write fails
    assert [reopened(path, 720_000), reopened(path)] == [3.8, 3.8]


def test_a_hundred_kills_never_lower_the_total(path):
    published = subprocess.check_output([sys.executable, "-c", KILLED_WRITERS, path], timeout=120)
    totals = [*map(float, published.split()), reopened(path)]
    assert totals == sorted(totals) and totals[-1] > totals[0] >= 3.7


@pytest.mark.parametrize("name", ["energy.json", "energy.copy.json"])
@pytest.mark.parametrize("remains", [b"", bytes(40), b'{"format_version": 1, "joules": 5}'])
def test_a_copy_that_a_power_cut_spoils(path, name, remains):
    reopened(path, 360_000)
    path.with_name(name).write_bytes(remains)
    assert reopened(path) == 3.8


@pytest.mark.parametrize("text", ['{"joul', '{"format_version": 2, "joules": 1}'])
def test_what_cannot_be_read_is_unknown_and_left_alone(path, text):
    path.write_text(text)
    assert (reopened(path, 5), path.read_text()) == (None, text)


def test_two_daemons_do_not_share_one(path):
    with closing(Ledger(path)):
        assert reopened(path, 360_000) is None
    assert reopened(path) == 3.7


def test_a_new_ledger_starts_from_zero(tmp_path):
    assert [reopened(tmp_path / "energy.json", joules) for joules in (0, 360_000)] == [0, 0.1]
    assert {path.name for path in tmp_path.iterdir()} == {"energy.json", "energy.copy.json"}


def test_the_card_is_written_to_only_for_a_higher_total(path):
    with closing(Ledger(path)) as ledger:
        ledger.save(360_000)
        path.unlink()
        for joules in (360_000, 5):
            ledger.save(joules)
        assert (ledger.kwh, path.exists()) == (3.8, False)


@pytest.mark.parametrize(("version", "kwh"), [(1, 3.8), (2, None)])
def test_a_sound_copy_replaces_a_damaged_one_but_not_one_of_a_later_version(path, caplog, version, kwh):
    reopened(path, 360_000)
    path.write_text(f'{{"format_version": {version}, "joules": -1}}')
    assert reopened(path) == kwh
    assert (f"{path} is restored or deleted: it is from a later version" in caplog.text) == (kwh is None)


def test_the_log_names_the_file_and_the_cause(path, caplog):
    with closing(Ledger(path)):
        reopened(path)
    path.write_text("")
    reopened(path)
    locked, unreadable = caplog.messages
    assert locked.startswith(f"another daemon keeps the energy ledger {path};")
    assert unreadable.endswith(f"{path} is restored or deleted: no copy can be read")


def test_each_spell_of_failing_writes_is_logged_once(path, caplog):
    obstacle = path.with_name("energy.json.partial")
    with closing(Ledger(path)) as ledger:
        for spell in (1, 2):
            obstacle.mkdir()
            for joules in (10 * spell, 10 * spell + 1):
                ledger.save(joules)
                assert caplog.messages == [f"cannot save the energy ledger {path}: Is a directory"] * spell
            obstacle.rmdir()
            ledger.save(10 * spell + 2)

import json
import shutil

import pytest

from common.errors import UserError
from npu.bundle.reader import open_bundle
from npu.bundle.staging import staged_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("weights.bin", lambda data: data[:-1], "weights.bin has"),
        ("weights.bin", lambda data: b"", "weights.bin has 0 bytes"),
        ("weights.json", lambda data: data.replace(b"F16", b"F32"), "weights.json does not match"),
        ("token_embd.bin", None, "token_embd.bin is missing"),
        ("manifest.json", lambda data: data[:100], "not JSON"),
        ("manifest.json", lambda data: b"[" * 100_000, "not JSON"),
        ("manifest.json", lambda data: b"[]", "no format version"),
        ("manifest.json", None, "not a bundle"),
        ("manifest.json", lambda data: data.replace(b'"format_version": 3', b'"format_version": 99'), "99.*upgrade"),
        ("manifest.json", lambda data: data.replace(b'"weights.bin"', b'"../weights.bin"'), "files"),
        ("manifest.json", lambda data: data.replace(b'"kv_layer": 2', b'"kv_layer": 5'), "cannot read the KV"),
        ("manifest.json", lambda data: data.replace(b'"window": 12', b'"window": %d' % 2**63), "window"),
        ("manifest.json", lambda data: data.replace(b'"head_size": ', b'"head_size": %d' % 2**60), "head_size"),
        ("manifest.json", lambda data: data.replace(b'"target": "cpu"', b'"target": "tpu"'), "target 'tpu'"),
        ("manifest.json", lambda data: data.replace(b'"tensor_type": "F16"', b'"tensor_type": "F32"'), "not the table"),
    ],
)
def test_damage_is_named(copy, name, change, cause):
    if change:
        (copy / name).write_bytes(change((copy / name).read_bytes()))
    else:
        (copy / name).unlink()
    with pytest.raises(UserError, match=cause):
        open_executor(open_bundle(copy), ExecutorOptions())


def test_a_failed_write_leaves_the_old_bundle_and_nothing_else(copy):
    with pytest.raises(KeyboardInterrupt), staged_bundle(copy) as folder:
        (folder / "weights.bin").write_text("half")
        raise KeyboardInterrupt
    open_bundle(copy).verify()
    assert list(copy.parent.iterdir()) == [copy]


def test_a_run_killed_between_the_renames_is_undone(copy):
    work = copy.with_name(".bundle.partial")
    (work / "new").mkdir(parents=True)
    copy.rename(work / "previous")
    with pytest.raises(KeyboardInterrupt), staged_bundle(copy):
        raise KeyboardInterrupt
    open_bundle(copy).verify()


def test_two_writers_do_not_mix(copy):
    with staged_bundle(copy) as folder:
        (folder / "mine").touch()
        with pytest.raises(UserError, match="another conversion"), staged_bundle(copy):
            pass
    assert [path.name for path in copy.iterdir()] == ["mine"]


def test_other_peoples_files_are_never_replaced(copy, tmp_path):
    (copy / "notes.txt").touch()
    (tmp_path / "manifest.json").write_text(json.dumps({"name": "a web app"}))
    for destination in (copy, copy / "notes.txt", tmp_path):
        with pytest.raises(UserError, match=r"name a"), staged_bundle(destination):
            pass
    assert (copy / "notes.txt").exists()

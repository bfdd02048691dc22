"""Trees are folders of the test's own. `tests.appliance` installs and boots them."""

import json
import os
import shutil
import stat
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest

from boards.profile import find_board
from common.errors import UserError
from edge.provisioning.configuration import lay_configuration, read_configuration
from edge.provisioning.service import lay_service
from edge.provisioning.software import Software
from edge.provisioning.tree import Tree
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from tests.support.command import output, refusal, write_tree
from tests.support.outside import program

ELF_AARCH64 = 183


def provision(root, *arguments, board="generic", **options):
    return output("provision", "--root", root, "--board", board, *arguments, **options)


@pytest.fixture(scope="module")
def provisioned(bundle, tmp_path_factory):
    provision(root := tmp_path_factory.mktemp("root"), "--bundle", bundle, umask=0o077)
    return root


@pytest.fixture
def root(provisioned, tmp_path):
    return shutil.copytree(provisioned, tmp_path / "root", symlinks=True)


def test_the_service_can_read_all_that_it_needs(provisioned, bundle):
    assert open_bundle(provisioned / "opt/edgellm/model.bundle").identity == open_bundle(bundle).identity
    assert load_settings(provisioned / "etc/edgellm/edgellm.toml", {}).bundle == Path("/opt/edgellm/model.bundle")
    assert (provisioned / "etc/systemd/system/multi-user.target.wants/edgellm.service").is_file()
    assert (
        provisioned / "opt/edgellm" / (provisioned / "opt/edgellm/wheels/requirements.txt").read_text().strip()
    ).exists()
    private = {path.name for path in provisioned.rglob("*") if not path.lstat().st_mode & stat.S_IROTH}
    assert private == {"credentials", ".provisioned"}


def test_systemd_accepts_the_units_and_finds_little_exposed(root):
    for name in ("opt/edgellm/venv/bin/edgellm", "bin/sh"):
        (write_tree(root, {name: ""}) / name).chmod(0o755)
    write_tree(root / "etc/systemd/system", {"sysinit.target": "[Unit]"})
    analyze = [program("systemd-analyze"), f"--root={root}"]
    for command in (
        ["verify", "--recursive-errors=no", "edgellm.service", "edgellm-prepare.service", "edgellm-clocks.service"],
        ["security", "--offline=true", "--threshold=30", "edgellm.service"],
    ):
        result = subprocess.run([*analyze, *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr + result.stdout


def test_the_clocks_are_pinned_only_for_an_owner_who_asks(root, provisioned):
    link = "etc/systemd/system/edgellm.service.wants/edgellm-clocks.service"
    assert not (provisioned / link).exists()
    for choice, is_pinned in [(True, True), (None, True), (False, False)]:
        lay_service(Tree(root), choice)
        assert (root / link).is_file() == is_pinned


def test_an_upgrade_keeps_settings_state_and_the_model_before(root, bundle, tiny, bundle_of):
    owned = {"etc/edgellm/edgellm.toml": "node = 'mine'", "var/lib/edgellm/energy.json": "42"}
    write_tree(root, owned)
    second, third = bundle_of(tiny("llama")), bundle_of(tiny("k-equals-v"))
    for folder in (second, third, third):
        assert "Kept the settings" in provision(root, "--bundle", folder)
    provision(root)
    home = root / "opt/edgellm"
    held = [open_bundle(home / name).identity for name in ("model.bundle", "previous.bundle")]
    assert held == [open_bundle(third).identity, open_bundle(second).identity]
    assert len(list((home / "models").iterdir())) == 2

    output("uninstall", "--root", root)
    left = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_symlink() or path.is_file()}
    assert left == {*owned, "etc/edgellm/.provisioned"}
    assert all((root / name).read_text().strip() == text for name, text in owned.items())
    output("uninstall", "--root", root, "--purge")
    assert not list(root.rglob("*edgellm*")) and "not installed" in refusal("uninstall", "--root", root)


def test_secrets_become_credentials_and_edits_on_the_board_stay(root, tmp_path):
    write_tree(tmp_path, {"token": "open sesame", "house.txt": "The house has two rooms."})
    text = '\ufeff# Mine\r\nmqtt = "ann:p%40ss@127.0.0.1:1883"\r\nhttp_token_file = "token"\r\nwarm = "house.txt"\r\n'
    (config := tmp_path / "mine.toml").write_bytes(text.encode())
    provision(root, "--config", config)
    folder = root / "etc/edgellm"
    written = (folder / "edgellm.toml").read_text()
    assert written.startswith("# Mine") and tomllib.loads(written)["mqtt"] == "ann@127.0.0.1:1883"
    assert load_settings(folder / "edgellm.toml", {}).warm[0].read_text().startswith("The house")
    secrets = {path.name: (path.read_text(), path.stat().st_mode & 0o777) for path in folder.glob("credentials/*")}
    assert secrets == {"mqtt_password": ("p@ss", 0o600), "http_token": ("open sesame\n", 0o600)}

    (folder / "edgellm.toml").write_text(edited := written + "threads = 2\n")
    assert "Kept" in provision(root, "--config", config)
    config.write_text("threads = 3")
    assert "Wrote" in provision(root, "--config", config)
    assert (folder / "edgellm.toml.previous").read_text() == edited
    assert not list(folder.glob("credentials/*"))


@pytest.mark.parametrize(("hosts", "warns"), [("files dns # mdns", True), ("files mdns4_minimal dns", False)])
def test_a_dot_local_broker_needs_mdns_on_the_board(tmp_path, caplog, hosts, warns):
    write_tree(tmp_path, {"board.toml": 'mqtt = "HomeAssistant.local"', "root/etc/nsswitch.conf": f"hosts: {hosts}"})
    lay_configuration(Tree(tmp_path / "root"), read_configuration(tmp_path / "board.toml"))
    assert ("libnss-mdns" in caplog.text) == warns


def test_settings_are_checked_before_the_board_meets_them(tmp_path):
    for line, cause in (("treads = 2", "threads"), ("http = '0.0.0.0:80'", "token"), ("meter = 'pzem:/x'", "pzem0")):
        (config := tmp_path / "mine.toml").write_text(line)
        with pytest.raises(UserError, match=cause):
            read_configuration(config)


@pytest.mark.slow
def test_a_rockchip_board_gets_arm_kernels_and_no_openvino(tmp_path, bundle):
    compiler = "aarch64-linux-gnu-gcc"  # optimising takes a minute
    (write_tree(tmp_path, {compiler: f'#!/bin/sh\nexec {program(compiler)} "$@" -Og'}) / compiler).chmod(0o755)
    provision(
        tmp_path, "--bundle", bundle, board="rk3588", env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    )
    (wheel,) = tmp_path.glob("opt/edgellm/wheels/edgellm-*-linux_aarch64.whl")
    with zipfile.ZipFile(wheel) as archive:
        (kernels,) = [name for name in archive.namelist() if name.endswith(".so")]
        assert archive.read(kernels)[18] == ELF_AARCH64
        assert {"edge/http/page/index.html", "edge/provisioning/systemd/edgellm.service"} <= set(archive.namelist())
    needed = json.dumps(Software.of(Tree(tmp_path), find_board("rk3588"), "3.11", ("rknn",)).requirements())
    assert "rknn-toolkit-lite2" in needed and "openvino" not in needed


def test_only_a_folder_is_written_to(tmp_path, root, bundle):
    (image := tmp_path / "card.img").write_bytes(b"image")
    os.mkfifo(special := tmp_path / "special")
    for path in (image, special):
        assert "mount the card" in refusal("provision", "--root", path, "--board", "generic", "--bundle", bundle)

    (unit := root / "etc/systemd/system/edgellm.service").unlink()
    unit.symlink_to(image)
    provision(root)
    assert image.read_bytes() == b"image" and not unit.is_symlink()

    shutil.rmtree(root / "etc/udev")
    (root / "etc/udev").symlink_to(outside := write_tree(tmp_path / "outside", {"kept": ""}))
    assert "leads out of the tree" in refusal("provision", "--root", root, "--board", "generic")
    assert [path.name for path in outside.iterdir()] == ["kept"]

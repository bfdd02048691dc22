"""A real systemd, in an emulated machine with no network."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.builds import ROOT
from tests.support.command import output, write_tree
from tests.support.outside import program

BOOT_SECONDS = 2400
SETTINGS = "mqtt = 'ann:sesame@127.0.0.1'\ncontext = 512\nstall_timeout = 30\nmeter = 'lines:/dev/ttyS2?stale=60'"


def provision(root, bundle, folder):
    (folder / "board.toml").write_text(SETTINGS)
    options = "--bundle", bundle, "--config", folder / "board.toml", "--wheelhouse", "--python", "3.11"
    output("provision", "--board", "generic", "--root", root, *options)


def onto_the_card(debian, bundle, folder):
    provision(debian, bundle, folder)
    return []


def through_a_cloud_init_seed(debian, bundle, folder):
    provision(folder / "tree", bundle, folder)
    seed = shutil.copytree(ROOT / "boards/images/cloud-init", folder / "seed")
    subprocess.run("tar -C tree -c . | split -b 100M - seed/edgellm.tar.", shell=True, cwd=folder, check=True)
    subprocess.run(
        [program("genisoimage"), "-quiet", "-V", "CIDATA", "-J", "-R", "-o", f"{seed}.iso", seed], check=True
    )
    return ["-drive", f"file={seed}.iso,format=raw,if=virtio,readonly=on"]


def add_the_owner(debian):
    """A broker with a password, and the script that asks."""
    shutil.copy(Path(__file__).with_name("guest.sh"), debian / "opt")
    shutil.copytree(ROOT / "tests/support/stalling", debian / "opt/stalling")
    files = {
        "etc/hostname": "board",
        "etc/mosquitto/conf.d/users.conf": "listener 1883 127.0.0.1\npassword_file /etc/mosquitto/users",
        "etc/systemd/system/guest.service": "[Service]\nExecStart=/opt/guest.sh\nStandardOutput=file:/dev/ttyS1",
        "etc/cloud/cloud.cfg.d/99.cfg": "datasource_list: [NoCloud]\nnetwork: {config: disabled}",
    }
    write_tree(debian, files)
    (debian / "etc/systemd/system/multi-user.target.wants/guest.service").symlink_to("../guest.service")
    subprocess.run(
        [program("mosquitto_passwd"), "-c", "-b", users := debian / "etc/mosquitto/users", "ann", "sesame"], check=True
    )
    users.chmod(0o644)


def boot(debian, folder, drives):
    """Returns what the guest script said, by name."""
    subprocess.run([program("mke2fs"), "-q", "-t", "ext4", "-d", debian, folder / "disk.img", "4G"], check=True)
    command = [
        *(program("qemu-system-x86_64"), "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2048", "-nic", "none"),
        *("-display", "none", "-no-reboot", "-serial", f"file:{folder}/console", "-serial", f"file:{folder}/said"),
        *("-serial", "stdio", "-monitor", "none"),
        *("-kernel", *debian.glob("boot/vmlinuz-*"), "-initrd", *debian.glob("boot/initrd.img-*")),
        *("-drive", f"file={folder}/disk.img,format=raw,if=virtio,cache=unsafe", *drives),
        *("-append", "root=/dev/vda rw console=ttyS0 systemd.journald.forward_to_console=1"),
    ]
    with subprocess.Popen(["sh", "-c", "while echo Power: 4.5 W; do sleep 1; done"], stdout=subprocess.PIPE) as meter:
        subprocess.run(command, check=True, timeout=BOOT_SECONDS, stdin=meter.stdout)
    return dict(re.findall(r"^@(\w+) (.*)$", (folder / "said").read_text(), re.MULTILINE))


@pytest.mark.parametrize("install", [onto_the_card, through_a_cloud_init_seed])
def test_it_installs_answers_and_is_restarted_when_it_stalls(tmp_path, debian, real_bundle, install):
    add_the_owner(debian)
    said = boot(debian, tmp_path, install(debian, real_bundle, tmp_path))
    assert (said["interfaces"], said["user"]) == ("lo", "edgellm") and float(said["exposure"]) <= 3
    for reply in (json.loads(said[name]) for name in ("first", "reloaded", "restarted")):
        assert "Paris" in reply["text"] and re.fullmatch(r"board-[0-9a-f]{6}", reply["node"])
    assert json.loads(said["telemetry"])["power_w"] == pytest.approx(4.5), "the sandbox hides the serial port"
    assert json.loads(said["stalled"])["error"]["code"] == "stalled"
    assert (said["undisturbed"], said["restarts"], said["stopped"], said["leaks"]) == ("0", "1", "success offline", "0")


def test_the_armbian_hook_installs_while_the_image_is_built(tmp_path, debian, real_bundle):
    provision(debian / "tmp/overlay/edgellm", real_bundle, tmp_path)
    shutil.copy(ROOT / "boards/images/armbian-customize-image.sh", debian / "tmp/hook")
    enter = 'mount -t proc proc "$0/proc" && env -i PATH=/usr/sbin:/usr/bin:/usr/local/bin chroot "$0" "$@"'
    inside = ["unshare", "--net", "--mount", "sh", "-c", enter, debian]
    subprocess.run([*inside, "sh", "/tmp/hook"], check=True)
    question = "run", "/opt/edgellm/model.bundle", "What is the capital of France?", "--temperature", "0"
    assert "Paris" in subprocess.check_output([*inside, "edgellm", *question], text=True)
    assert not (debian / "etc/edgellm/node-name").exists()

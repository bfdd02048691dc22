"""On demand, with `make appliance`: these take over half an hour, and the ones that build a Debian system need root."""

import os
import subprocess

import pytest

from tests.support.builds import CACHE
from tests.support.outside import missing, program

PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,python3,mosquitto,mosquitto-clients,linux-image-cloud-amd64,cloud-init,"
    "python3-cffi-backend"  # debootstrap cannot follow cloud-init's virtual dependency on it
)


@pytest.fixture(scope="session")
def real_bundle(smollm2, bundle_of):
    return bundle_of(smollm2("Q8_0"))


@pytest.fixture
def debian(tmp_path):
    """A fresh Debian 12 with no pip, no venv module's wheels and no compiler."""
    if os.geteuid():
        missing("debootstrap needs root")
    if not (pristine := CACHE / "debian").exists():
        subprocess.run(["rm", "-rf", partial := CACHE / "debian.partial"], check=True)
        command = [program("debootstrap"), "--variant=minbase", f"--include={PACKAGES}", "bookworm", partial]
        subprocess.run(command, check=True, capture_output=True)
        partial.rename(pristine)
    subprocess.run(["cp", "-a", pristine, tmp_path / "debian"], check=True)
    yield tmp_path / "debian"
    subprocess.run(["rm", "-rf", tmp_path / "debian", tmp_path / "disk.img"], check=True)

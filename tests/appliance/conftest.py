"""On demand, with `make appliance`: these take over half an hour, and the ones that build a Debian system need root."""

import subprocess

import pytest

from tests.appliance.debian import pristine_debian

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
    subprocess.run(["cp", "-a", pristine_debian("debian", PACKAGES), tmp_path / "debian"], check=True)
    yield tmp_path / "debian"
    subprocess.run(["rm", "-rf", tmp_path / "debian", tmp_path / "disk.img"], check=True)

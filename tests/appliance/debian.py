import os
import subprocess

from tests.support.builds import CACHE
from tests.support.outside import missing, program


def pristine_debian(name, packages):
    """The folder of a minimal Debian 12 with those packages. It is kept in the cache, so do not change it."""
    if os.geteuid():
        missing("debootstrap needs root")
    if not (folder := CACHE / name).exists():
        subprocess.run(["rm", "-rf", partial := CACHE / f"{name}.partial"], check=True)
        command = [program("debootstrap"), "--variant=minbase", f"--include={packages}", "bookworm", partial]
        subprocess.run(command, check=True, capture_output=True)
        partial.rename(folder)
    return folder

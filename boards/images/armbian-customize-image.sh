#!/bin/sh
# Armbian's userpatches/customize-image.sh. It runs in the image, and takes a tree that
# `edgellm provision --wheelhouse --root userpatches/overlay/edgellm` has made. See docs/rk3588.md.
set -eu
overlay=/tmp/overlay

[ -e "$overlay/edgellm/opt/edgellm/wheels/stamp" ] || { echo "error: no provisioned tree in overlay/edgellm" >&2; exit 1; }
[ -x /usr/bin/python3 ] || apt-get install --yes python3
tar -C "$overlay/edgellm" -c . | tar -C / -xp --no-same-owner --no-overwrite-dir --keep-directory-symlink

# Rockchip's runtime is not ours to ship.
if [ -e "$overlay/librknnrt.so" ]; then
    install -m 644 "$overlay/librknnrt.so" /usr/lib/
else
    echo "warning: no overlay/librknnrt.so, so the NPU will not work" >&2
fi

# Here and not at the first boot, so that wheels for the wrong Python fail the build.
/opt/edgellm/install

#!/bin/sh
# Runs in the machine, beside the service, as its owner would. Lines that begin with @ are for the test.
set -u
say() { echo "@$1 $2"; }
property() { systemctl show --value --property "$1" edgellm; }
await_online() {
    until [ "$(property ActiveState)" = active ] && [ "$(mosquitto_sub $login -t "$topic/status" -C 1 -W 5)" = online ]
    do
        [ "$(property NRestarts)" -lt 3 ] || systemctl poweroff
        sleep 3
    done
}
ask() {
    mosquitto_rr $login -t "$topic/prompt" -e "$topic/mine" -W 300 \
        -m '{"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 8}'
}
login="-h 127.0.0.1 -u ann -P sesame"

until [ -s /etc/edgellm/node-name ]; do sleep 3; done
topic="edgellm/$(cat /etc/edgellm/node-name)"
await_online
say interfaces "$(ls /sys/class/net)"
say user "$(stat -c %U "/proc/$(property MainPID)")"
say first "$(ask)"
say telemetry "$(mosquitto_sub $login -t "$topic/telemetry" -C 1 -W 60)"
say exposure "$(systemd-analyze security edgellm | sed -n 's/.*level for edgellm.service: \([0-9.]*\).*/\1/p')"

systemctl reload edgellm
until journalctl -u edgellm | grep -q reloaded; do sleep 2; done
say reloaded "$(ask)"
say undisturbed "$(property NRestarts)"

mkdir -p /run/systemd/system/edgellm.service.d
printf '[Service]\nEnvironment=PYTHONPATH=/opt/stalling TEST_STALL_FILE=/run/stall\n' \
    >/run/systemd/system/edgellm.service.d/stalling.conf
systemctl daemon-reload
systemctl restart edgellm
await_online
touch /run/stall
say stalled "$(ask)"
until journalctl -u edgellm | grep -q "result 'watchdog'"; do sleep 2; done
rm /run/stall
await_online
say restarted "$(ask)"
say restarts "$(property NRestarts)"

systemctl stop edgellm
say stopped "$(property Result) $(mosquitto_sub $login -t "$topic/status" -C 1 -W 5)"
say leaks "$(journalctl -u edgellm | grep -ciE 'France|Paris|sesame')"
systemctl poweroff

"""The daemon's life. The scheduler's thread runs the model, and the main thread watches over it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from common.errors import UserError
from common.process import share_one_heap
from edge.api.answer import Answer
from edge.api.telemetry import Condition
from edge.daemon.health import conditions
from edge.daemon.model_manager import ModelManager, PendingChanges
from edge.daemon.sensors import open_sensors
from edge.daemon.state_lock import locked_state
from edge.daemon.systemd import Notifier
from edge.daemon.telemetry import TelemetryRecorder
from edge.http.address import serves_http
from edge.mqtt.broker import Broker
from edge.mqtt.embedded import embedded_broker
from edge.mqtt.frontend import MqttFrontend
from edge.scheduler.pacing import Pacer
from edge.scheduler.queue import JobQueue, shutting_down, stalled
from edge.scheduler.scheduler import Scheduler
from edge.settings import Settings
from npu.executor import Mode
from power.control.governor import Governor
from power.health.thermal import hottest
from power.readings import Sensors

if TYPE_CHECKING:
    from edge.http.server import HttpServer

log = logging.getLogger(__name__)
WORKING_TICK_SECONDS, RESTING_TICK_SECONDS = 0.25, 0.75
STOP_SECONDS = 15.0  # for the scheduler to end its step


class Daemon:
    def __init__(self, read_settings: Callable[[], Settings]) -> None:
        share_one_heap()
        self._read_settings = read_settings
        self._settings = settings = read_settings()
        self._jobs = JobQueue(settings.queue_size, self._note)
        self._models: ModelManager | None = None
        self._notifier, self._pending = Notifier(), PendingChanges()
        self._telemetry_due, self._stopping = threading.Event(), threading.Event()
        self._is_asked_to_stop = False  # a signal handler must take no lock
        if not (settings.uses_mqtt or serves_http(settings)):
            raise UserError("with MQTT off, nobody could ask; give --http, or a broker")
        self._mqtt: MqttFrontend | None = None
        self._http: HttpServer | None = None
        if settings.uses_mqtt:
            self._mqtt = MqttFrontend(settings, self._jobs, self._telemetry_due.set, self._request_mode)
        if serves_http(settings):
            from edge.http import server  # aiohttp is slow to import, and most commands never need it

            self._http = server.HttpServer(settings, self._jobs)

    def run(self) -> None:
        """Serves until SIGTERM or SIGINT. SIGHUP reloads."""
        settings = self._settings
        signal.signal(signal.SIGHUP, lambda *_: setattr(self._pending, "reload", True))
        with locked_state(settings.state_dir), _own_broker(settings), open_sensors(settings) as sensors:
            if self._http:
                self._http.start(self._conditions)
            governor = Governor(sensors.monitor or sensors.estimate, partial(hottest, settings.sysfs_root))
            self._models = models = ModelManager(
                settings, self._read_settings, self._pending, sensors, governor, self._notifier, self._present
            )
            self._telemetry = TelemetryRecorder(settings, models, self._jobs, sensors, governor, self._conditions)
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: setattr(self, "_is_asked_to_stop", True))
            self._serve(models, sensors, governor)

    def _serve(self, models: ModelManager, sensors: Sensors, governor: Governor) -> None:
        scheduler = Scheduler(self._jobs, models, sensors, Pacer(governor), self._settings.stall_timeout)
        self._present()
        threads = ThreadPoolExecutor(3, "edgellm")
        working = threads.submit(scheduler.run)
        tasks = [working, threads.submit(self._keep_ledger)]
        try:
            if self._http:
                self._http.serve(lambda: models.config.bundle.manifest, self._telemetry)
            if self._mqtt:
                # HTTP does not wait for the broker, and goes on if it refuses us.
                tasks.append(threads.submit(self._mqtt.connect, self._stopping, self._http is not None))
            self._notifier.send("READY=1", status=models.status)
            self._watch(governor, has_failed=lambda: any(task.done() and task.exception() for task in tasks))
        finally:
            self._notifier.send("STOPPING=1")
            self._jobs.close()
            self._stopping.set()
            has_ended = not wait([working], 0 if self._jobs.is_stalled else STOP_SECONDS).not_done
            self._jobs.fail_all(shutting_down())
            wait(tasks[1:])
            self._telemetry.save_energy()
            for interface in (self._mqtt, self._http):
                if interface:
                    interface.close()
            if not has_ended:
                log.error("stopping without the model, which does not return")
                os._exit(1)  # its thread cannot be ended
            models.save()
        for task in tasks:
            task.result()

    def _watch(self, governor: Governor, has_failed: Callable[[], bool]) -> None:
        report_at, was_stalled = 0.0, False
        while not (self._is_asked_to_stop or has_failed()):
            governor.adjust()
            self._jobs.drop_expired()
            if is_stalled := self._jobs.is_stalled:
                if not was_stalled:
                    log.error("the model has made no step for too long; failing every request")
                self._jobs.fail_all(stalled())
            else:
                self._notifier.feed_watchdog()
            was_stalled = is_stalled
            if self._telemetry_due.is_set() or time.monotonic() >= report_at:
                self._telemetry_due.clear()
                report_at, telemetry = time.monotonic() + self._settings.telemetry_interval, self._telemetry.read()
                if self._mqtt:
                    telemetry.requests = self._jobs.recent.take_unreported()
                    self._mqtt.publish_telemetry(telemetry)
            tick = WORKING_TICK_SECONDS if self._jobs.running else RESTING_TICK_SECONDS
            self._telemetry_due.wait(min(tick, self._settings.telemetry_interval))

    def _keep_ledger(self) -> None:
        """On its own thread, since an SD card can take seconds to sync."""
        while not self._stopping.wait(self._settings.ledger_interval):
            self._telemetry.save_energy()

    def _request_mode(self, mode: Mode) -> None:
        self._pending.modes.append(mode)
        self._jobs.wake()

    def _note(self, answer: Answer) -> None:
        """Refusals wait for the next telemetry message, or a flood of them would become one of those."""
        self._telemetry.note(answer)
        self._telemetry_due.set()

    def _conditions(self) -> list[Condition]:
        return conditions(self._jobs, self._models, self._mqtt)

    def _present(self) -> None:
        """After the start, and after each change of the settings."""
        self._jobs.recent.keep_words(bool(self._models and self._models.config.settings.show_words))
        if self._mqtt and self._models:
            config = self._models.config
            self._mqtt.present(config.name, config.mode, sees=config.bundle.manifest.vision is not None)


def _own_broker(settings: Settings) -> AbstractContextManager[object]:
    broker = Broker.from_settings(settings) if settings.uses_mqtt else None
    return embedded_broker(broker.port) if broker and broker.is_builtin else nullcontext()

"""The daemon's life: check, load, prove, connect, serve, stop."""

import functools
import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from boards.errors import UserError
from edge.daemon.admission import fitted
from edge.daemon.integrity import verify_once
from edge.daemon.jobs import JobQueue
from edge.daemon.proving import prove_once
from edge.daemon.telemetry import TelemetrySource
from edge.daemon.warmth import Warmth, read_warm_prompt
from edge.daemon.worker import work
from edge.engine.engine import Engine
from edge.engine.loading import load_engine
from edge.engine.request import Answer, Request
from edge.mqtt.frontend import MqttFrontend
from edge.mqtt.link import Unreachable
from edge.settings import Settings
from npu.bundle.reader import Bundle, open_bundle
from power.recorder import recording

if TYPE_CHECKING:
    from edge.http.server import HttpServer

log = logging.getLogger(__name__)
RETRY_SECONDS = 2
PROOF = Request(prompt="Hello", max_tokens=2, temperature=0)


class Daemon:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jobs = JobQueue(settings.queue_size)
        self._telemetry_due = threading.Event()
        if not (settings.uses_mqtt or settings.http):
            raise UserError("with MQTT off, nobody could ask; give --http, or a broker")
        self._mqtt = MqttFrontend(settings, self._jobs, self._telemetry_due.set) if settings.uses_mqtt else None
        self._http: HttpServer | None = None
        if settings.http:
            from edge.http import server  # aiohttp is slow to import, and most commands never need it

            self._http = server.HttpServer(settings, self._jobs)

    def run(self) -> None:
        """Serves until SIGTERM or SIGINT."""
        with recording(self._settings.sysfs_root) as monitor:
            prompts = [read_warm_prompt(path) for path in self._settings.warm]
            bundle = self._open()
            engine = self._load(bundle)
            warmth = Warmth(self._settings, bundle, engine)
            warmth.restore(prompts)
            warmth.save_if_due()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: self._jobs.close())
            telemetry = TelemetrySource(self._settings, bundle, engine, self._jobs, monitor)
            reporter = threading.Thread(target=self._report, args=(telemetry,), name="telemetry", daemon=True)
            reporter.start()

            def on_answer(answer: Answer) -> None:
                telemetry.note(answer)
                self._telemetry_due.set()
                warmth.save_if_due()

            connector = ThreadPoolExecutor(1, "mqtt")  # HTTP is served while the broker is away
            connected = connector.submit(self._connect, bundle.manifest.source.name)
            try:
                if self._http:
                    self._http.start(bundle.manifest, telemetry)
                work(engine, self._jobs, monitor, on_answer)
                connected.result()
            finally:
                self._jobs.close()
                self._telemetry_due.set()
                reporter.join()
                telemetry.save_energy()
                connector.shutdown()
                for interface in (self._mqtt, self._http):
                    if interface:
                        interface.close()
                warmth.save_all()

    def _open(self) -> Bundle:
        settings = self._settings
        if settings.bundle is None:
            raise UserError("no model to serve; name a bundle, or set `bundle` in the settings")
        bundle = open_bundle(settings.bundle)
        self._settings = fitted(bundle, settings)
        settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        verify_once(bundle, settings.state_dir)
        return bundle

    def _load(self, bundle: Bundle) -> Engine:
        settings = self._settings
        engine = load_engine(bundle, settings, vet=functools.partial(prove_once, bundle, settings))
        engine.answer(PROOF)  # nothing says "online" before a real token
        engine.context.reset()
        engine.context.store.clear()
        return engine

    def _connect(self, model: str) -> None:
        """At boot the broker may come up after us."""
        complaint = ""
        while self._mqtt and not self._jobs.is_closed:
            try:
                self._mqtt.connect(model)
            except Unreachable as error:
                if str(error) != complaint:
                    log.warning("%s (still trying)", error)
                complaint = str(error)
                time.sleep(RETRY_SECONDS)
            except Exception:
                self._jobs.close()
                raise
            else:
                return

    def _report(self, telemetry: TelemetrySource) -> None:
        while not self._jobs.is_closed:
            self._telemetry_due.wait(self._settings.telemetry_interval)
            self._telemetry_due.clear()
            telemetry.save_energy_if_due()
            if self._mqtt:
                self._mqtt.publish_telemetry(telemetry.read().model_dump_json())

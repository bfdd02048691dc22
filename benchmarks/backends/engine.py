"""edgellm's whole engine, with the state that the daemon keeps across restarts."""

import time

from benchmarks.backends.backend import Setup
from edge.api.errors import UnfinishedCall
from edge.api.request import Request
from edge.daemon.persistence import PrefixPersistence
from edge.runner.loading import load_runner
from edge.settings import load_settings
from npu.bundle.reader import open_bundle


class Runtime:
    def __init__(self, setup: Setup) -> None:
        bundle = open_bundle(setup.bundle)
        settings = load_settings(
            environment={}, threads=setup.threads, context=setup.context, state_dir=setup.state_dir, home="off"
        )
        self._runner = load_runner(bundle, settings)
        self._persistence = PrefixPersistence(settings, bundle, self._runner, folder_budget=10**10)
        self._persistence.restore([])

    def first_token(self, request: Request) -> tuple[int, float]:
        """Tokens evaluated and seconds, from the messages on."""
        started = time.perf_counter()
        try:
            usage = self._runner.answer(request).usage
        except UnfinishedCall as error:  # its one token began a call
            usage = error.answer.usage
        return usage.prompt_tokens - usage.cached_tokens, time.perf_counter() - started

    def stop(self) -> None:
        self._persistence.save_all()

"""Loads an engine, and a runner around it."""

from edge.engine.budgets import Budgets
from edge.engine.loading import Vet, load_engine, trust
from edge.home.strategy import HomeStrategy
from edge.runner.runner import Runner
from edge.settings import Settings
from npu.bundle.reader import Bundle


def load_runner(
    bundle: Bundle,
    settings: Settings,
    budgets: Budgets | None = None,
    is_for_one_answer: bool = False,
    vet: Vet = trust,
) -> Runner:
    home = HomeStrategy(settings) if settings.home == "on" else None
    if home and not is_for_one_answer:
        home.prepare()
    return Runner(load_engine(bundle, settings, budgets, is_for_one_answer, vet), home, settings.system)

"""`edgellm bench --sweep`"""

import time

from pydantic import BaseModel

from edge.engine import sweep
from edge.engine.sweep import CoreTrial
from edge.settings import Settings
from npu.bundle.reader import Bundle
from power.monitor import SETTLE_SECONDS, PowerMonitor

METERED_SECONDS, UNMETERED_SECONDS = 12.0, 3.0  # a PZEM measures once a second


class Advice(BaseModel):
    cores: tuple[int, ...]
    threads: int
    estimate_idle_watts: float | None
    estimate_core_watts: float | None


class SweepReport(BaseModel):
    trials: list[CoreTrial]
    settings: Advice


def run_sweep(
    bundle: Bundle, settings: Settings, monitor: PowerMonitor | None, depth: int, seconds: float | None, as_json: bool
) -> None:
    seconds, tried = seconds or (METERED_SECONDS if monitor else UNMETERED_SECONDS), []
    if monitor:
        time.sleep(SETTLE_SECONDS + 2)
    idle_watts = monitor.idle_watts() if monitor else None
    for trial in sweep.trials(bundle, settings, monitor, depth, seconds):
        tried.append(trial)
        if not as_json:
            cost = f", {trial.power_w} W, {trial.joules_per_token} J a token" if trial.power_w else ""
            print(f"# cores {list(trial.cores)}: {trial.decode_tokens_per_s} tok/s{cost}", flush=True)
    chosen = sweep.best(tried)
    core_watts = sweep.core_watts(tried, chosen, idle_watts)
    advice = Advice(
        cores=chosen.cores,
        threads=len(chosen.cores),
        estimate_idle_watts=core_watts and round(idle_watts or 0, 2),
        estimate_core_watts=core_watts,
    )
    print(SweepReport(trials=tried, settings=advice).model_dump_json() if as_json else _as_toml(advice, tried))


def _as_toml(advice: Advice, tried: list[CoreTrial]) -> str:
    is_metered = all(trial.joules_per_token for trial in tried)
    aim = "the fewest joules a token" if is_metered else "the most tokens a second, as no meter could tell joules"
    lines = [f"# For {aim}:", f"cores = {list(advice.cores)}", f"threads = {advice.threads}"]
    if advice.estimate_core_watts:
        lines.append("# To estimate power once the meter is gone:")
        lines += [f"{name} = {value}" for name, value in advice if name.startswith("estimate")]
    return "\n".join(lines)

"""Refuses a model that cannot fit, before the kernel has to kill it."""

import logging
from typing import NamedTuple

from boards.memory import usable_memory
from common.errors import UserError
from edge.engine.budgets import Budgets, size_here
from edge.settings import Settings
from npu.bundle.reader import Bundle

log = logging.getLogger(__name__)


class Admission(NamedTuple):
    budgets: Budgets  # no larger than the memory that the model leaves
    nbytes: int  # the most that the daemon will hold


def admit(bundle: Bundle, settings: Settings) -> Admission:
    size = size_here(bundle, settings)
    memory, context = usable_memory(settings.sysfs_root), settings.context or bundle.manifest.context
    size.target.check_kv(settings.kv, size.spec)
    footprint, budgets = size.footprint(context, settings.kv), Budgets.wanted(size.spec, context, settings)
    if memory is not None:
        if footprint.least > memory:
            largest = size.largest_context(memory, settings.kv)
            remedy = f"use --context {largest} or less, or a smaller --kv" if largest > 1 else "use a smaller model"
            raise UserError(
                f"the model needs {footprint.least / 1e9:.2f} GB of memory at a context of {context}, "
                f"and there is {memory / 1e9:.2f} GB; {remedy} (see `edgellm plan`)"
            )
        if footprint.total > memory:
            log.warning("the experts do not all fit in memory, so answers will wait for the disk")
        if budgets.total > memory - footprint.least:
            budgets = budgets.within(memory - footprint.least)
            left = budgets.prefix_cache // 10**6, budgets.suspended // 10**6
            log.warning("the model leaves only %d MB for the prefix cache, and %d MB for suspended answers", *left)
    return Admission(budgets, footprint.least + budgets.total)

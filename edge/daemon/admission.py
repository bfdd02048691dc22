"""Refuses a model that cannot fit, before the kernel has to kill it."""

import logging
from dataclasses import replace

from boards.memory import usable_memory
from common.errors import UserError
from edge.settings import Settings
from npu.bundle.reader import Bundle
from npu.footprint import ModelSize

log = logging.getLogger(__name__)


def fitted(bundle: Bundle, settings: Settings) -> Settings:
    """The settings, with a prefix store no larger than the memory that the model leaves."""
    memory, size = usable_memory(settings.sysfs_root), _size(bundle, settings)
    context = settings.context or bundle.manifest.context
    size.target.check_kv(settings.kv, size.spec)
    footprint = size.footprint(context, settings.kv)
    if memory is None:
        return settings
    if footprint.least <= memory:
        if footprint.total > memory:
            log.warning("the experts do not all fit in memory, so answers will wait for the disk")
        spare_mb = (memory - footprint.least) // 10**6
        if spare_mb < settings.prefix_cache_mb:
            log.warning("the model leaves only %d MB for the prefix store", spare_mb)
        return settings.model_copy(update={"prefix_cache_mb": min(spare_mb, settings.prefix_cache_mb)})
    largest = size.largest_context(memory, settings.kv)
    remedy = f"use --context {largest} or less, or a smaller --kv" if largest > 1 else "use a smaller model"
    raise UserError(
        f"the model needs {footprint.least / 1e9:.2f} GB of memory at a context of {context}, "
        f"and there is {memory / 1e9:.2f} GB; {remedy} (see `edgellm plan`)"
    )


def fit_together(*models: tuple[Bundle, Settings]) -> bool:
    needed = sum(
        _size(bundle, settings).footprint(settings.context or bundle.manifest.context, settings.kv).least
        + 1e6 * settings.prefix_cache_mb
        for bundle, settings in models
    )
    return needed <= (usable_memory(models[0][1].sysfs_root) or 0)


def _size(bundle: Bundle, settings: Settings) -> ModelSize:
    size = ModelSize.of(bundle, settings.mode or "fast")
    return replace(size, offloads=()) if (settings.device or "").upper() == "CPU" else size

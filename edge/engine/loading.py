"""Loads an executor on the right cores, and an engine around it."""

import logging
from collections.abc import Callable
from dataclasses import replace

from boards.affinity import confine_process, granted_cpus
from boards.profile import find_board
from boards.topology import choose_cores
from common.errors import DeviceError, UserError
from edge.engine.budgets import Budgets, size_here
from edge.engine.engine import Engine
from edge.engine.options import EngineOptions
from edge.settings import Settings
from edge.text.tokenizer import Tokenizer
from edge.vision.layouts import budget_of
from edge.vision.sight import Sight
from npu.bundle.reader import Bundle
from npu.bundle.sampling import SamplingDefaults
from npu.bundle.watch import BundleWatch
from npu.cpu.accelerator import AcceleratedExecutor
from npu.executor import DEFAULT_CHUNK, Executor, ExecutorOptions
from npu.selection import open_tried
from npu.sharing import NpuUse
from npu.vision.checked import CheckedEncoder

log = logging.getLogger(__name__)
COMPILED_FOLDER = "compiled"

Vet = Callable[[Executor], None]  # raises DeviceError for an executor that must not be used


def trust(executor: Executor) -> None:
    pass


def prepare_options(bundle: Bundle, settings: Settings, chunk: int = DEFAULT_CHUNK) -> ExecutorOptions:
    """Confines this process to the chosen cores first: a runtime pins its threads to those it finds allowed."""
    board = find_board(settings.board, settings.sysfs_root)
    if not granted_cpus().issuperset(settings.cores):
        raise UserError(f"`cores` names one that this process may not use; choose from {sorted(granted_cpus())}")
    threads = settings.threads or len(settings.cores) or None
    cores = choose_cores(board, threads, settings.cores or None, settings.sysfs_root)
    if settings.threads and settings.threads > len(cores):
        log.warning("%d threads were asked for, but this process may use only %d cores", settings.threads, len(cores))
    confine_process(cores)
    use = size_here(bundle, settings).use if bundle.manifest.offloads else NpuUse()
    return ExecutorOptions(
        context=settings.context,
        chunk=chunk,
        kv=settings.kv,
        head=settings.head,
        device=settings.device,
        cores=tuple(cores),
        mode=settings.mode,
        npu_cores=settings.npu_cores,
        npu_memory=use.memory,
        npu_domains=use.domains,
        rknn_library=settings.rknn_library,
        cache_dir=settings.state_dir / COMPILED_FOLDER,
        sysfs_root=settings.sysfs_root,
    )


def load_executor(bundle: Bundle, settings: Settings, chunk: int = DEFAULT_CHUNK, vet: Vet = trust) -> Executor:
    options, board = prepare_options(bundle, settings, chunk), find_board(settings.board, settings.sysfs_root)
    executor = _open_or_fall_back(bundle, options, settings.fallback_device, vet)
    context, trained = executor.memory.context, executor.spec.trained_context
    if context > trained:
        log.warning("the context of %d is beyond the %d that the model was trained for", context, trained)
    cores = list(options.cores)
    log.info("%s on %s, cores %s of board %s", bundle.manifest.source.name, executor.device, cores, board.name)
    return executor


def load_with_sight(
    bundle: Bundle, settings: Settings, chunk: int = DEFAULT_CHUNK, vet: Vet = trust
) -> tuple[Executor, Sight | None]:
    """The encoder is not yet opened."""
    if (vision := bundle.manifest.vision) is None:
        return load_executor(bundle, settings, chunk, vet), None
    spec, budget = bundle.manifest.spec, budget_of(vision.spec, settings.image_tokens)
    executor = load_executor(bundle, settings, max(chunk, budget) if spec.bidirectional_pictures else chunk, vet)
    return executor, Sight(CheckedEncoder(bundle, encoder_options(bundle, settings, executor)), spec, budget)


def encoder_options(bundle: Bundle, settings: Settings, executor: Executor) -> ExecutorOptions:
    """It takes the device that the executor has ended up on, which has passed its trial."""
    options = prepare_options(bundle, settings)
    path = executor.path if isinstance(executor, AcceleratedExecutor) and executor.driver else None
    return options if bundle.manifest.target == "cpu" else replace(options, device=path or executor.device)


def load_engine(
    bundle: Bundle,
    settings: Settings,
    budgets: Budgets | None = None,
    is_for_one_answer: bool = False,
    vet: Vet = trust,
) -> Engine:
    budgets = budgets or Budgets.wanted(bundle.manifest.spec, settings.context or bundle.manifest.context, settings)
    tokenizer = Tokenizer(bundle.vocabulary())
    if not is_for_one_answer:
        tokenizer.prepare()  # its peak of memory comes before the weights'
    chosen = settings.model_dump(include=set(SamplingDefaults.model_fields), exclude_none=True)
    options = EngineOptions(
        max_tokens=settings.max_tokens,
        sampling=bundle.manifest.sampling.model_copy(update=chosen),
        prefix_cache_bytes=0 if is_for_one_answer else budgets.prefix_cache,
        suspended_bytes=budgets.suspended,
        least_shifted=settings.shift_min_tokens if settings.reuse == "shift" else None,
        volatile_lines=settings.volatile_lines,
        drafts=settings.draft,
    )
    watch = BundleWatch(bundle)
    executor, sight = load_with_sight(bundle, settings, vet=vet)
    return Engine(executor, tokenizer, bundle.chat_template(), options, watch, sight=sight)


def _open_or_fall_back(bundle: Bundle, options: ExecutorOptions, fallback: str | None, vet: Vet) -> Executor:
    def open_vetted(device: str | None) -> Executor:
        executor = open_tried(bundle, replace(options, device=device))
        vet(executor)
        return executor

    try:
        return open_vetted(options.device)
    except DeviceError as error:
        if fallback is None:
            raise
        cause = str(error)
    log.warning("falling back to %s, because %s", fallback, cause)
    executor = open_vetted(fallback)  # outside the handler, whose traceback would keep the first executor alive
    executor.fault = cause
    return executor

"""`edgellm plan`"""

from collections import Counter
from pathlib import Path
from typing import Annotated, get_args

from pydantic import BaseModel
from typer import Option

from boards.memory import usable_memory, usable_share
from boards.profile import Board, find_board
from common.errors import UserError
from edge.cli import options
from edge.engine.budgets import Budgets, fitted
from edge.settings import Settings, load_settings
from edge.store.names import for_header
from npu.bundle.manifest import default_context
from npu.bundle.reader import open_bundle
from npu.executor import KvType, Mode
from npu.footprint import ModelSize
from npu.rknn import speed


class Fit(BaseModel):
    machine: str
    usable_bytes: int
    fits: bool
    holds_all_experts: bool
    largest_context: int
    prefix_cache_bytes: int
    suspended_bytes: int
    accelerator_bytes: int
    npu_prefill_share: float | None  # of a prompt's matmuls
    estimated_prefill_tokens_per_s: float | None  # on an RK3588, good to a factor of two


class NpuShare(BaseModel):
    """What the NPU runs in one mode, on the largest of the machines. The CPU has the rest."""

    mode: Mode
    npu_bytes: int
    npu_weights: list[str]


class Plan(BaseModel):
    target: str
    board: str
    context: int
    kv: KvType
    weights_bytes: int
    experts_bytes: int
    accelerator_bytes: int
    kv_bytes: int
    pinned_bytes: int
    checkpoints_bytes: int
    scratch_bytes: int
    grammar_bytes: int
    program_bytes: int
    encoder_bytes: int  # for pictures; none of it is resident until one comes
    least_bytes: int  # without the experts and the two budgets below, which shrink to the memory that is left
    prefix_cache_bytes: int
    suspended_bytes: int
    total_bytes: int
    fits: bool  # in the largest of the machines
    largest_context: int
    machines: list[Fit]
    mode: Mode
    placement: list[NpuShare]  # empty unless an NPU shares the work with the CPU


def plan(
    model: options.ModelPath,
    board: Annotated[str | None, Option(help="Default: this machine.")] = None,
    memory: Annotated[float | None, Option(min=0, max=1e6, help="GB. Default: each size that the board has.")] = None,
    target: Annotated[str | None, Option(help="For a GGUF. Default: the board's fastest.")] = None,
    mmproj: options.Projector = None,
    no_mmproj: options.NoProjector = False,
    context: options.Context = None,
    kv: options.Kv = None,
    device: options.Device = None,
    mode: Annotated[str | None, Option(help="fast (default) or eco.")] = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Tell from a model's header what memory it needs, and whether it fits."""
    settings = load_settings(config, board=board, context=context, kv=kv, mode=mode, device=device)
    profile = find_board(settings.board, settings.sysfs_root)
    size, usual_context = _size(for_header(model), target, profile, mmproj, not no_mmproj)
    size.target.check_kv(settings.kv, size.spec)
    context = settings.context or usual_context
    budgets = Budgets.wanted(size.spec, context, settings)
    sizes = (profile.memory_gb if board else ()) if memory is None else (memory,)
    memories = {f"{gb:g} GB": usable_share(gb) for gb in sizes} or {"this machine": _own_memory(settings.sysfs_root)}
    if not sizes:
        settings = settings.model_copy(update={"device": size.target.resolved(settings.device, settings.sysfs_root)})
    machines = [_fit(name, usable, size, settings, context, profile) for name, usable in memories.items()]

    def on_largest(mode: Mode) -> ModelSize:
        return fitted(size, settings.model_copy(update={"mode": mode}), context, machines[-1].usable_bytes)

    needs = on_largest(settings.mode or "fast").footprint(context, settings.kv)
    report = Plan(
        target=size.target.name,
        board=profile.name,
        context=context,
        kv=settings.kv,
        **{f"{name}_bytes": value for name, value in vars(needs).items()},
        least_bytes=needs.least,
        prefix_cache_bytes=budgets.prefix_cache,
        suspended_bytes=budgets.suspended,
        total_bytes=needs.total + budgets.total,
        fits=machines[-1].fits,
        largest_context=machines[-1].largest_context,
        machines=machines,
        mode=settings.mode or "fast",
        placement=[_placed(on_largest(each)) for each in get_args(Mode) if size.offloads],
    )
    print(report.model_dump_json() if as_json else _as_text(report))


def _size(model: Path, target: str | None, board: Board, mmproj: Path | None, may_see: bool) -> tuple[ModelSize, int]:
    if model.is_dir():
        bundle = open_bundle(model)
        if target not in (None, bundle.manifest.target):
            raise UserError(f"{model} is a bundle for {bundle.manifest.target}; plan {target} from the GGUF file")
        return ModelSize.of(bundle), bundle.manifest.context
    from converters.sizing import size_from_header  # serving imports no converter code
    from converters.sources.headers import is_on_hub, open_header
    from converters.targets.selection import choose_target
    from converters.vision.headers import projector_header, with_encoder

    size = size_from_header(model, choose_target(target, board))
    if mmproj:
        size = with_encoder(size, model, open_header(mmproj))
    elif may_see and is_on_hub(model) and (found := projector_header(str(model), model, size.spec.architecture)):
        size = with_encoder(size, model, found)
    return size, default_context(size.spec)


def _fit(machine: str, usable: int, size: ModelSize, settings: Settings, context: int, board: Board) -> Fit:
    size = fitted(size, settings, context, usable)
    needs, share = size.footprint(context, settings.kv), size.share
    budgets = Budgets.wanted(size.spec, context, settings).within(usable - needs.least)
    is_estimated = share.prefill_tokens_per_s is not None and needs.least <= usable
    return Fit(
        machine=machine,
        usable_bytes=usable,
        fits=needs.least <= usable,
        holds_all_experts=needs.total <= usable,
        largest_context=size.largest_context(usable, settings.kv),
        prefix_cache_bytes=budgets.prefix_cache,
        suspended_bytes=budgets.suspended,
        accelerator_bytes=needs.accelerator,
        npu_prefill_share=share.prefill_share if is_estimated else None,
        estimated_prefill_tokens_per_s=share.prefill_tokens_per_s
        if is_estimated and board.name == speed.BOARD
        else None,
    )


def _placed(size: ModelSize) -> NpuShare:
    names = [name for offload in size.share.offloads for name in offload.weights]
    return NpuShare(mode=size.use.mode, npu_bytes=size.share.device_bytes, npu_weights=names)


def _own_memory(root: Path) -> int:
    memory = usable_memory(root)
    if memory is None:
        raise UserError("cannot tell how much memory this machine has; give --memory")
    return memory


def _as_text(report: Plan) -> str:
    lines = [f"Target {report.target}, board {report.board}, context {report.context}, {report.kv} KV", ""]
    for name, value in report:
        if name.endswith("_bytes") and value:
            lines.append(f"{name.removesuffix('_bytes').replace('_', ' '):14}{value / 2**30:8.2f} GiB")
    lines.append("")
    for fit in report.machines:
        verdict = "fits" if fit.holds_all_experts else "fits, reading experts from disk" if fit.fits else "does not fit"
        if fit.fits and (fit.prefix_cache_bytes < report.prefix_cache_bytes or fit.npu_prefill_share is not None):
            verdict += f", with a prefix cache of {fit.prefix_cache_bytes / 2**30:.2f} GiB"
        lines.append(f"{fit.machine}: {verdict}; largest context {fit.largest_context or 'none'}")
        if fit.npu_prefill_share is not None:
            rate = fit.estimated_prefill_tokens_per_s
            lines.append(
                f"  The NPU takes up to {fit.accelerator_bytes / 2**30:.2f} GiB, and does {fit.npu_prefill_share:.0%} "
                "of a prompt's matmuls" + (f"; estimated prefill {rate:.0f} tokens a second" if rate else "")
            )
    for placed in (each for each in report.placement if each.npu_weights):
        kinds = Counter(name.rpartition(".")[2] for name in placed.npu_weights)
        work = "prefills" if placed.mode == "fast" else "prefills and decodes"
        lines += [
            "",
            f"Mode {placed.mode}{' (planned above)' * (placed.mode == report.mode)}: the NPU {work}, "
            f"with {placed.npu_bytes / 2**30:.2f} GiB",
            "  NPU: " + ", ".join(f"{kind} x{count}" for kind, count in kinds.items()),
            "  CPU: every other matrix",
        ]
    return "\n".join(lines)

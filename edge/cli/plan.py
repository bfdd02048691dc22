"""`edgellm plan`"""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, get_args

from pydantic import BaseModel
from typer import Option

from boards.memory import usable_memory, usable_share
from boards.profile import Board, find_board
from common.errors import UserError
from edge.cli import options
from edge.engine.budgets import Budgets
from edge.settings import load_settings
from edge.store.names import for_header
from npu.bundle.manifest import accelerator_bytes, default_context
from npu.bundle.reader import open_bundle
from npu.executor import KvType, Mode
from npu.footprint import ModelSize


class Fit(BaseModel):
    machine: str
    usable_bytes: int
    fits: bool
    holds_all_experts: bool
    largest_context: int
    prefix_cache_bytes: int
    suspended_bytes: int


class Placed(BaseModel):
    """What the NPU runs in one mode. The CPU has the rest, and always the attention and the experts."""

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
    least_bytes: int  # without the experts and the two budgets below, which shrink to the memory that is left
    prefix_cache_bytes: int
    suspended_bytes: int
    total_bytes: int
    fits: bool  # in the largest of the machines
    largest_context: int
    machines: list[Fit]
    mode: Mode
    placement: list[Placed]  # empty unless an NPU shares the work with the CPU


def plan(
    model: options.ModelPath,
    board: Annotated[str | None, Option(help="Default: this machine.")] = None,
    memory: Annotated[float | None, Option(min=0, max=1e6, help="GB. Default: each size that the board has.")] = None,
    target: Annotated[str | None, Option(help="For a GGUF. Default: the board's fastest.")] = None,
    context: options.Context = None,
    kv: options.Kv = None,
    mode: Annotated[str | None, Option(help="fast (default) or eco.")] = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Tell from a model's header what memory it needs, and whether it fits."""
    settings = load_settings(config, board=board, context=context, kv=kv, mode=mode)
    profile = find_board(settings.board, settings.sysfs_root)
    size, usual_context = _size(for_header(model), target, profile)
    size = replace(size, mode=settings.mode or "fast")
    size.target.check_kv(settings.kv, size.spec)
    context = settings.context or usual_context
    needs, budgets = size.footprint(context, settings.kv), Budgets.wanted(size.spec, context, settings)
    sizes = (profile.memory_gb if board else ()) if memory is None else (memory,)
    memories = {f"{gb:g} GB": usable_share(gb) for gb in sizes} or {"this machine": _own_memory(settings.sysfs_root)}
    machines = [
        Fit(
            machine=name,
            usable_bytes=usable,
            fits=needs.least <= usable,
            holds_all_experts=needs.total <= usable,
            largest_context=size.largest_context(usable, settings.kv),
            prefix_cache_bytes=budgets.within(usable - needs.least).prefix_cache,
            suspended_bytes=budgets.within(usable - needs.least).suspended,
        )
        for name, usable in memories.items()
    ]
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
        mode=size.mode,
        placement=[_placed(size, each) for each in get_args(Mode) if size.offloads],
    )
    print(report.model_dump_json() if as_json else _as_text(report))


def _size(model: Path, target: str | None, board: Board) -> tuple[ModelSize, int]:
    if model.is_dir():
        bundle = open_bundle(model)
        if target not in (None, bundle.manifest.target):
            raise UserError(f"{model} is a bundle for {bundle.manifest.target}; plan {target} from the GGUF file")
        return ModelSize.of(bundle), bundle.manifest.context
    from converters.sizing import size_from_header  # serving imports no converter code
    from converters.targets.selection import choose_target

    size = size_from_header(model, choose_target(target, board))
    return size, default_context(size.spec)


def _placed(size: ModelSize, mode: Mode) -> Placed:
    in_use = [offload for offload in size.offloads if offload.is_used_in(mode)]
    names = [name for offload in in_use for name in offload.weights]
    return Placed(mode=mode, npu_bytes=accelerator_bytes(in_use), npu_weights=names)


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
        if fit.fits and fit.prefix_cache_bytes < report.prefix_cache_bytes:
            verdict += f", with a prefix cache of {fit.prefix_cache_bytes / 2**30:.2f} GiB"
        lines.append(f"{fit.machine}: {verdict}; largest context {fit.largest_context or 'none'}")
    for placed in report.placement:
        kinds = Counter(name.rpartition(".")[2] for name in placed.npu_weights)
        work = "prefills" if placed.mode == "fast" else "prefills and decodes"
        lines += [
            "",
            f"Mode {placed.mode}{' (planned above)' * (placed.mode == report.mode)}: the NPU {work}, "
            f"with {placed.npu_bytes / 2**30:.2f} GiB",
            "  NPU: " + ", ".join(f"{kind} x{count}" for kind, count in kinds.items()),
            "  CPU: attention, norms, and every other matrix",
        ]
    return "\n".join(lines)

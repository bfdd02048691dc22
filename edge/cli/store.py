"""`edgellm pull`, `list` and `rm`, and the way from any command's MODEL to a bundle."""

import signal
from typing import Annotated

from pydantic import TypeAdapter
from typer import Argument, Option

from boards.profile import Board, find_board
from edge.cli import options
from edge.cli.terminal import progress_bars
from edge.settings import Settings
from edge.store import ollama
from edge.store.names import SHORT_NAMES
from edge.store.store import Listing, Store
from npu.bundle.reader import Bundle


def bundle_for(
    model: str, board: Board, target: str | None = None, hashes_all: bool = False, may_see: bool = True
) -> Bundle:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stop cleans up too
    try:
        with progress_bars() as progress:
            return Store().bundle_for(model, board, progress, target, hashes_all, may_see)
    finally:
        signal.signal(signal.SIGTERM, before)


def open_model(model: str, settings: Settings) -> Bundle:
    return bundle_for(model, find_board(settings.board, settings.sysfs_root))


def pull(
    model: options.Model,
    board: Annotated[str | None, Option(help="Default: this machine.")] = None,
    target: Annotated[str | None, Option(help="Default: the board's fastest.")] = None,
    no_mmproj: options.NoProjector = False,
) -> None:
    """Fetch a model and convert it, into the store. One that is damaged there is made again."""
    bundle = bundle_for(model, find_board(board), target, hashes_all=True, may_see=not no_mmproj)
    print(f"{model} is ready, for the {bundle.manifest.target} target, in {bundle.folder}")


def list_models(
    available: Annotated[bool, Option("--available", help="List the short names, and Ollama's models.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """List the models in the store."""
    if available:
        sources = SHORT_NAMES | dict.fromkeys(ollama.downloaded_models(), "downloaded by Ollama")
        print(TypeAdapter(dict[str, str]).dump_json(sources).decode() if as_json else _columns(list(sources.items())))
        return
    listings = Store().listings()
    rows = [
        (each.name, f"{each.size_bytes / 1e9:.2f} GB", each.board, each.target or "unfinished") for each in listings
    ]
    if as_json:
        print(TypeAdapter(list[Listing]).dump_json(listings).decode())
    else:
        print(_columns([("NAME", "SIZE", "BOARD", "TARGET"), *rows]) if rows else "No models yet; try `edgellm pull`.")


def remove(models: Annotated[list[str], Argument(metavar="MODEL...", help="As `edgellm list` names them.")]) -> None:
    """Remove models from the store. Your own GGUF files and Ollama's stay."""
    for model in models:
        for listing in Store().remove(model):
            print(f"Removed {listing.name} for {listing.board}, {listing.size_bytes / 1e9:.2f} GB")


def _columns(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

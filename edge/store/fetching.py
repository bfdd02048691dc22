"""Makes a model's bundle for the store, after checking from its header alone that it can run here."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from boards.memory import usable_memory
from boards.profile import Board, find_board
from common.errors import UserError
from converters.architectures.registry import read_model
from converters.convert import convert
from converters.progress import Progress
from converters.sizing import size_from_header
from converters.sources import hub
from converters.sources.headers import open_header
from converters.targets.selection import choose_target, writer_for
from converters.vision.headers import projector_header, with_encoder
from edge.store.names import ASSISTANTS, DRAFTING_EDITIONS, ModelSource
from edge.text.sample import sample_text
from npu.bundle.manifest import default_context
from npu.footprint import ModelSize

log = logging.getLogger(__name__)
LEAST_CONTEXT = 1024
DRAFTER_FOLDER = "drafter"


def fetch_and_convert(
    source: ModelSource,
    destination: Path,
    downloads: Path,
    board: Board,
    target: str | None,
    progress: Progress,
    may_see: bool = True,
) -> None:
    chosen = choose_target(target, board)
    writer_for(chosen).check_ready(board)
    file = source.file if source.file and (not source.hub_reference or _is_complete(source.file)) else None
    reference, assistant, size = source.hub_reference or "", None, None
    if writer_for(chosen).keeps_drafters:
        with _doing_without_drafter():
            if not file and (edition := DRAFTING_EDITIONS.get(source.name)):
                size, reference = size_from_header(Path(edition), chosen), edition
            elif repository := ASSISTANTS.get(source.name):
                header = hub.fetch_assistant_header(repository)
                size, assistant = size_from_header(file or Path(reference), chosen, header), repository
    size = size or size_from_header(file or Path(reference), chosen)
    # An edition that drafts may lack the projector, and Ollama's copy has none that we read.
    origin, model = source.hub_reference if may_see else None, file or Path(reference)
    projector = projector_header(origin, model, size.spec.architecture) if origin else None
    seeing, is_here = with_encoder(size, model, projector) if projector else size, board == find_board()
    if projector and is_here and _fits(size) and not _fits(seeing):
        log.warning("the model will read only text, because the memory has no room for its projector")
        seeing, projector = size, None
    context = _context_that_fits(source.name, seeing) if is_here else None
    with contextlib.ExitStack() as stack:
        file, drafter = file or stack.enter_context(hub.fetch(reference, downloads, progress, resumes=True)), None
        if assistant:
            with _doing_without_drafter():
                fetched = hub.fetch(assistant, downloads / DRAFTER_FOLDER, progress, resumes=True, is_drafter=True)
                drafter = stack.enter_context(fetched)
        download = hub.fetch_projector(origin, downloads, progress, resumes=True) if origin and projector else None
        mmproj = stack.enter_context(download) if download else None
        convert(file, destination, board, chosen.name, context, progress, sample_text, drafter=drafter, mmproj=mmproj)


@contextlib.contextmanager
def _doing_without_drafter() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        log.warning("the model gets no drafter, and will decode more slowly, because %s", error)


def _is_complete(file: Path) -> bool:
    """Some of Ollama's files have a layout of their own, or no chat template and so no tools."""
    try:
        header = open_header(file)
        read_model(header)
        fault = None if header.metadata.get("tokenizer.chat_template", str, "") else "it has no chat template"
    except UserError as error:
        fault = str(error)
    if fault:
        log.warning("Ollama's copy is passed over for the hub's, because %s", fault)
    return not fault


def _fits(size: ModelSize) -> bool:
    memory = usable_memory()
    return memory is None or size.largest_context(memory, "f16") >= min(LEAST_CONTEXT, default_context(size.spec))


def _context_that_fits(name: str, size: ModelSize) -> int | None:
    memory, usual = usable_memory(), default_context(size.spec)
    if memory is None or (largest := size.largest_context(memory, "f16")) >= usual:
        return None
    if largest < LEAST_CONTEXT:
        needed = size.footprint(min(usual, LEAST_CONTEXT), "f16").least
        raise UserError(
            f"{name} needs {needed / 1e9:.2f} GB of memory, and there is {memory / 1e9:.2f} GB; choose a smaller model"
        )
    log.warning("the memory allows a context of %d tokens, not the usual %d", largest, usual)
    return largest

"""`edgellm convert`"""

import contextlib
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boards.profile import find_board
from common.errors import UserError
from edge.cli import options
from edge.cli.terminal import progress_bars
from edge.text.sample import sample_text
from npu.executor import MAX_CONTEXT


def convert(
    source: Annotated[str, Argument(metavar="SOURCE", help="A GGUF file, or hf:OWNER/REPO[:QUANT].")],
    output: Annotated[Path, Option("--output", "-o", metavar="BUNDLE", help="The folder to write.")],
    target: Annotated[str | None, Option(help="Default: the board's fastest.")] = None,
    board: Annotated[str | None, Option(help="Default: this machine.")] = None,
    context: Annotated[int | None, Option(min=2, max=MAX_CONTEXT, help="Default: up to 8192.")] = None,
    template: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="A Jinja file, in place of the model's chat template.")
    ] = None,
    regroup: Annotated[bool, Option("--regroup", help="For intel-npu: 4-bit groups of 128, not the file's.")] = False,
    drafter: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="To draft tokens with: Gemma 4's assistant, or a small model with the same vocabulary.",
        ),
    ] = None,
    no_graphs: Annotated[bool, Option("--no-graphs", help="For rknn: int8 matmuls only, with no toolkit.")] = False,
    mmproj: options.Projector = None,
    no_mmproj: options.NoProjector = False,
    exact_mmproj: Annotated[bool, Option("--exact-mmproj", help="Keep a float projector as it is: slower.")] = False,
) -> None:
    """Make a bundle from a GGUF model."""
    from converters import convert as converter  # serving imports no converter code
    from converters.sources import hub
    from converters.sources.headers import open_header
    from converters.targets.selection import choose_target, writer_for
    from converters.vision.headers import projector_header

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stop cleans up too
    profile = find_board(board)
    chosen = choose_target(target, profile)
    if regroup and chosen.name != "intel-npu":
        raise UserError(f"--regroup is for the intel-npu target, not {chosen.name}; leave it out")
    if mmproj and no_mmproj:
        raise UserError("--mmproj and --no-mmproj exclude each other; give one")
    graphs = not no_graphs
    writer_for(chosen, graphs).check_ready(profile)  # before any download
    if drafter:
        converter.check_runs_drafters(chosen)
    if drafter and not (drafter.startswith("hf:") or Path(drafter).is_file()):
        raise UserError(f"--drafter {drafter} does not exist; give a GGUF file, or hf:OWNER/REPO")
    with progress_bars() as progress, contextlib.ExitStack() as stack:

        def file_of(name: str, is_drafter: bool = False) -> Path:
            if not name.startswith("hf:"):
                return Path(name)
            return stack.enter_context(hub.fetch(name, output.parent, progress, is_drafter=is_drafter))

        second, path = file_of(drafter, is_drafter=True) if drafter else None, file_of(source)
        is_open = source.startswith("hf:") and not (mmproj or no_mmproj)
        if is_open and projector_header(source, path, open_header(path).metadata.get("general.architecture", str)):
            mmproj = stack.enter_context(hub.fetch_projector(source, output.parent, progress, is_exact=exact_mmproj))
        manifest = converter.convert(
            path,
            output,
            profile,
            chosen.name,
            context,
            progress,
            sample_text,
            template,
            regroup,
            graphs,
            second,
            mmproj=mmproj,
            keeps_mmproj_type=exact_mmproj,
        )
    size = sum(record.size for record in manifest.files.values())
    print(f"Wrote {output}: target {manifest.target}, context {manifest.context}, {size / 1e6:,.0f} MB")
    if manifest.vision:
        print("It sees pictures" + ", with the projector's floats rounded to Q8_0" * manifest.vision.is_rounded)
    if manifest.requantisation_kl is not None:
        print(f"Requantising the weights for the device costs a mean KL of {manifest.requantisation_kl:.2g}")

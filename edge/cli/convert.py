"""`edgellm convert`"""

import contextlib
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boards.profile import find_board
from common.errors import UserError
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
) -> None:
    """Make a bundle from a GGUF model."""
    from converters import convert as converter  # serving imports no converter code
    from converters.sources import hub
    from converters.targets.selection import choose_target, writer_for

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stop cleans up too
    profile = find_board(board)
    chosen = choose_target(target, profile)
    if regroup and chosen.name != "intel-npu":
        raise UserError(f"--regroup is for the intel-npu target, not {chosen.name}; leave it out")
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

        second = file_of(drafter, is_drafter=True) if drafter else None
        manifest = converter.convert(
            file_of(source),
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
        )
    size = sum(record.size for record in manifest.files.values())
    print(f"Wrote {output}: target {manifest.target}, context {manifest.context}, {size / 1e6:,.0f} MB")
    if manifest.requantisation_kl is not None:
        print(f"Requantising the weights for the device costs a mean KL of {manifest.requantisation_kl:.2g}")

"""The command table, and the one place where an error becomes a line and an exit status."""

import logging
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from common.errors import UserError
from edge.cli import (
    bench,
    check,
    convert,
    daemon,
    demo,
    doctor,
    eval,
    inspect,
    plan,
    power,
    probe,
    provision,
    store,
    talk,
)
from edge.daemon.systemd import writes_to_journal

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(talk.run, talk.chat, store.pull),
    *(convert.convert, inspect.inspect, plan.plan),
    *(daemon.serve, daemon.ask, daemon.forget, demo.demo),
    *(probe.logits, probe.tokenize, bench.bench, power.power),
    *(check.check, doctor.doctor, doctor.setup),
    *(provision.provision, provision.uninstall),
):
    app.command()(command)
app.command("list")(store.list_models)
app.command("rm")(store.remove)
app.command("eval")(eval.evaluate_commands)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Turns a language model into an always-on appliance. Try: edgellm run smollm2:135m "Name three herbs." """
    if version or context.invoked_subcommand is None:
        print(f"edgellm {metadata.version('edgellm')}" if version else context.get_help())
        raise typer.Exit


def main() -> int:
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING)
    try:
        return int(app(prog_name="edgellm", standalone_mode=False) or 0)
    except UserError as error:
        message = str(error)
    except typer.TyperException as error:
        message = f"{error.format_message()} See `edgellm --help`."
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would flush into it again
        return 141
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        message = f"{cause}; check the path, its permissions and the disk"
    except MemoryError:
        message = "out of memory; use a smaller model or --context"
    print("<3>error:" if writes_to_journal() else "error:", *message.split(), file=sys.stderr)
    return 2

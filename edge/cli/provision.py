"""`edgellm provision` and `edgellm uninstall`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from boards.profile import find_board
from common.errors import UserError
from edge.cli.store import bundle_for
from edge.cli.terminal import progress_bars
from edge.provisioning import layout, service
from edge.provisioning.tree import Tree
from npu.bundle.reader import open_bundle
from npu.targets import target_of

Root = Annotated[Path, Option(metavar="DIR", help="/, a mounted card, or an image's tree.")]


def provision(
    root: Root,
    board: Annotated[str, Option(help="rk3588, rk3576, panther-lake, raspberry-pi-5 or generic.")],
    bundle: Annotated[str | None, Option("--model", "--bundle", help="As for `run`. Default: the tree's own.")] = None,
    config: Annotated[Path | None, Option(help="Settings for the board. Default: those that it has.")] = None,
    wheelhouse: Annotated[bool, Option("--wheelhouse", help="Add all that it needs to install offline.")] = False,
    python: Annotated[str | None, Option(metavar="3.N", help="The board's Python. Default: the tree's.")] = None,
    pin_clocks: Annotated[bool | None, Option(help="Top clock rates while it runs. Default: as before, or no.")] = None,
) -> None:
    """Lay the service, its settings and a model into a root tree. Run it again to upgrade."""
    from edge.provisioning import configuration, model, software  # serving needs none of their libraries

    tree, profile = Tree(root), find_board(board)
    if bundle is None and not tree.path(layout.MODEL).exists():
        raise UserError(f"{root} has no model yet; give --bundle")
    settings = configuration.read_configuration(config) if config else None
    opened = bundle_for(bundle, profile) if bundle else open_bundle(tree.path(layout.MODEL).resolve())
    model.check_suits(opened, profile)
    extras = tuple(filter(None, [target_of(opened).extra]))
    wanted = software.Software.of(tree, profile, python, extras)
    opened.verify()
    print(f"Preparing the software for {wanted.machine}", flush=True)
    is_new_software = software.lay_software(tree, wanted, wheelhouse)
    with progress_bars() as progress:
        model.lay_model(tree, opened, progress)
    has_new_settings = configuration.lay_configuration(tree, settings)
    service.lay_service(tree, pin_clocks)
    print(f"{'Wrote' if has_new_settings else 'Kept'} the settings in {tree.path(layout.SETTINGS)}")
    if not service.is_running_system(tree):
        print("Done. The board installs and starts edgellm when it boots.")
    elif is_new_software or has_new_settings or pin_clocks is not None:
        print("Done. Now run: systemctl daemon-reload && systemctl restart edgellm")
    else:
        print("Done. Now run: systemctl reload-or-restart edgellm")


def uninstall(
    root: Root,
    purge: Annotated[bool, Option("--purge", help="Also remove the settings and the energy ledger.")] = False,
) -> None:
    """Remove the service, its software and its models from a root tree."""
    if not service.remove_all(Tree(root), purge):
        raise UserError(f"edgellm is not installed in {root}; check --root")
    print(
        "Removed." if purge else f"Removed. /{layout.SETTINGS_FOLDER} and /{layout.STATE} stay; --purge removes them."
    )

"""What `edgellm check --report` writes: all that a developer needs from a board, and no prompt, name or secret."""

from pathlib import Path

from pydantic import BaseModel

from boards.findings import Finding
from boards.profile import PublishedSpeed, find_board
from common.errors import UserError
from edge.cli.board_figures import Figures
from edge.cli.doctor import examine
from edge.engine.loading import prepare_options
from edge.settings import Settings
from npu.bundle.manifest import ShortlistCheck
from npu.bundle.reader import Bundle
from npu.golden import Verdict
from npu.selection import every_path
from npu.trial import Trial, try_device
from npu.vision.golden import EncoderVerdict

FORMAT_VERSION = 1
SHOWN_SETTINGS = {"device", "mode", "kv", "context", "threads", "cores", "npu_cores", "npu_mb", "npu_domains", "head"}


class Model(BaseModel):
    architecture: str
    tensor_types: dict[str, int]
    source_sha256: str
    target: str
    board: str
    requantisation_kl: float | None
    shortlist: ShortlistCheck | None


class BoardReport(BaseModel):
    version: int = FORMAT_VERSION
    findings: list[Finding]
    model: Model
    settings: dict[str, object]
    trials: list[Trial] = []
    device: str | None = None  # the one that the check ran on
    driver: str | None = None
    fault: str | None = None
    verdict: Verdict | None = None
    encoder: EncoderVerdict | None = None  # for pictures
    figures: Figures | None = None
    records: tuple[PublishedSpeed, ...] = ()

    @classmethod
    def begin(cls, bundle: Bundle, settings: Settings) -> "BoardReport":
        manifest = bundle.manifest
        model = Model(
            architecture=manifest.spec.architecture,
            tensor_types=manifest.source.tensor_types,
            source_sha256=manifest.source.sha256,
            target=manifest.target,
            board=manifest.board,
            requantisation_kl=manifest.requantisation_kl,
            shortlist=manifest.shortlist,
        )
        board, shown = find_board(settings.board, settings.sysfs_root), settings.model_dump(include=SHOWN_SETTINGS)
        return cls(findings=examine(settings, bundle), model=model, settings=shown, records=board.records)

    def try_every_path(self, bundle: Bundle, settings: Settings, path: Path) -> None:
        """It is written before each trial, so that a board that freezes leaves the name of the culprit."""
        options = prepare_options(bundle, settings)
        for device in (*every_path(bundle, options), "CPU"):
            self.trials.append(Trial(device=device, outcome="failed", fault="the check ended during this trial"))
            self.write(path)
            try:
                self.trials[-1] = try_device(bundle, options, device, with_golden=True)
            except UserError as error:
                self.trials[-1] = Trial(device=device, outcome="refused", fault=str(error))
        self.write(path)

    def write(self, path: Path) -> None:
        text, home = self.model_dump_json(indent=1), Path.home()
        path.write_text((text.replace(f"{home}/", "~/") if home.name else text) + "\n", encoding="utf-8")

"""`edgellm check`"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from pydantic import TypeAdapter

from common.decoding import decode_text
from common.errors import UserError
from edge.api.errors import RequestError
from edge.cli import board_figures, options
from edge.cli.board_report import BoardReport
from edge.engine.loading import encoder_options, load_executor
from edge.settings import Settings, load_settings
from edge.text.tokenizer import Tokenizer
from npu import golden
from npu.bundle.reader import Bundle, open_bundle
from npu.executor import Batch, Executor
from npu.golden import DepthCheck, Verdict
from npu.vision.checked import CheckedEncoder, check_encoder
from npu.vision.golden import EncoderVerdict

COMPARED_TOKENS = 64  # at a time
MAX_TEXT_BYTES = 16 << 20
DEFAULT_MAX_KL = 0.05


@dataclass(frozen=True)
class CheckResult(Verdict):
    device: str
    driver: str | None
    fault: str | None  # with one, the check fails: the device did not do all the work
    requantisation_kl: float | None
    encoder: EncoderVerdict | None = None  # for pictures


def check(
    bundle: options.BundlePath,
    against: Annotated[Path | None, typer.Option(metavar="OTHER_BUNDLE", help="Compare with it, on the CPU.")] = None,
    text: Annotated[Path | None, typer.Option(metavar="FILE", help="The text to compare on.")] = None,
    max_kl: Annotated[float, typer.Option(min=0, help="The mean KL that a comparison allows.")] = DEFAULT_MAX_KL,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also time every path, and write it up.")] = None,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
    as_json: options.AsJson = False,
) -> None:
    """Check a bundle's files, and that its device computes what the CPU did. Exit status 1 if it does not."""
    if (against is None) != (text is None):
        raise UserError("--against and --text go together; give both, or neither")
    settings = load_settings(threads=threads, context=context, device=device, kv=kv)
    settings = settings.model_copy(update={"fallback_device": None})  # a pass must be this device's
    opened = open_bundle(bundle)
    opened.verify()

    def run(executor: Executor) -> CheckResult:
        if against and text:
            verdict = Verdict.of(_compare(opened, open_bundle(against), text, settings, executor), max_kl)
        else:
            verdict = golden.replay(opened, executor, settings.kv)
        is_seeing = opened.manifest.vision and not against
        encoder = check_encoder(opened, encoder_options(opened, settings, executor)) if is_seeing else None
        passed = verdict.passed and executor.fault is None and (encoder is None or encoder.passed)
        fields: dict[str, Any] = vars(replace(verdict, passed=passed)) | {"encoder": encoder}
        loss = opened.manifest.requantisation_kl
        return CheckResult(
            **fields, device=executor.device, driver=executor.driver, fault=executor.fault, requantisation_kl=loss
        )

    if report:
        result, speeds = _reported(run, opened, settings, report)
    else:
        result, speeds = run(load_executor(opened, settings)), []
    print(TypeAdapter(CheckResult).dump_json(result).decode() if as_json else "\n".join([*speeds, _as_text(result)]))
    raise typer.Exit(0 if result.passed else 1)


def _reported(
    run: Callable[[Executor], CheckResult], bundle: Bundle, settings: Settings, path: Path
) -> tuple[CheckResult, list[str]]:
    """With a table of speeds. The report is written even if the check cannot run: that is when it is needed most."""
    report = BoardReport.begin(bundle, settings)
    report.try_every_path(bundle, settings, path)
    try:
        executor = load_executor(bundle, settings)
        report.verdict = result = run(executor)
        report.device, report.driver, report.fault = result.device, result.driver, result.fault
        report.encoder = result.encoder
        report.write(path)
        try:
            report.figures = figures = board_figures.measure(bundle, executor)
        except RequestError as error:
            return result, [f"No speeds were measured: {error}", ""]
        if bundle.manifest.vision:
            encoder = CheckedEncoder(bundle, encoder_options(bundle, settings, executor))
            report.figures = figures = board_figures.with_picture(figures, encoder)
    except UserError as error:
        report.fault = str(error)
        raise
    finally:
        report.write(path)
    return result, [*board_figures.table(bundle.manifest.source.name, executor.device, figures, report.records), ""]


def _compare(bundle: Bundle, other: Bundle, path: Path, settings: Settings, executor: Executor) -> list[DepthCheck]:
    other.verify()
    vocabulary, size = bundle.vocabulary(), bundle.manifest.spec.vocabulary_size
    if (other.vocabulary().tokens, other.manifest.spec.vocabulary_size) != (vocabulary.tokens, size):
        raise UserError("the bundles have different vocabularies; compare two conversions of one model")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES:
            raise UserError(f"{path} is over {MAX_TEXT_BYTES} bytes; only a context's worth is used, so shorten it")
        tokens = Tokenizer(vocabulary).encode_plain(decode_text(data).replace("\r\n", "\n"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if not tokens:
        raise UserError(f"{path} is empty; give a file with some text")
    executors = [load_executor(other, settings.model_copy(update={"device": "CPU"})), executor]
    start = [vocabulary.bos_id] if vocabulary.add_bos and vocabulary.bos_id is not None else []
    tokens = [*start, *tokens][: min(each.memory.context for each in executors)]
    checks = []
    for piece in np.array_split(tokens, -(-len(tokens) // COMPARED_TOKENS)):
        expected, actual = (each.run(Batch(piece.tolist(), range(len(piece)))) for each in executors)
        checks.append(DepthCheck.compare(executors[0].memory.length, expected, actual))
    return checks


def _as_text(verdict: CheckResult) -> str:
    lines = [f"{'Position':>8}  {'Mean KL':>8}  {'Top-1':>5}"]
    lines += [f"{each.position:8}  {each.mean_kl:8.1e}  {each.top1_agreement:5.0%}" for each in verdict.positions]
    outcome = "Passed" if verdict.passed else "FAILED"
    summary = (
        f"{outcome}: mean KL {verdict.mean_kl:.1e}, top-1 {verdict.top1_agreement:.0%}. "
        f"Allowed: {verdict.tolerance:.1e}, and {golden.DEPTH_ALLOWANCE} times that at one position."
    )
    lines.append(f"Device: {verdict.device}" + (f" ({verdict.driver})" if verdict.driver else ""))
    if encoder := verdict.encoder:
        lines.append(f"Pictures on {encoder.device}: {'passed' if encoder.passed else 'FAILED'}, {encoder.summary}")
    if verdict.fault:
        lines.append(f"Fault: {verdict.fault}")
    if verdict.requantisation_kl is not None:
        lines.append(
            f"The conversion rounded the weights again, at a mean KL of {verdict.requantisation_kl:.2g} from the "
            "original file. The golden vectors come from the rounded weights."
        )
    return "\n".join([*lines, summary])

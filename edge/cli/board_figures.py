"""The speeds in a board's report, measured as peers publish theirs, and a table of both."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from boards.profile import PublishedSpeed
from edge.api.answer import Answer
from edge.api.request import Request
from edge.engine.benchmark import SpeedTest
from edge.engine.engine import Engine
from edge.engine.options import EngineOptions
from edge.runner.runner import Runner
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import Bundle
from npu.cpu.executor import CpuExecutor
from npu.executor import Executor
from npu.vision.checked import CheckedEncoder
from npu.vision.encoder import to_end

PROMPT_TOKENS, ANSWER_TOKENS = 512, 128
PICTURE_SIDE = 448
QUESTION = "Explain to a child how a refrigerator keeps food cold."


class Decoding(BaseModel):
    """Of the answer to one question, at temperature 0."""

    tokens_per_s: float | None
    tokens: int
    drafted_tokens: int
    is_same_answer: bool  # as with the whole head and no drafts


class Figures(BaseModel):
    prefill_tokens_per_s: float
    prefill_tokens: int
    plain: Decoding
    shortlisted: Decoding | None = None  # None: this bundle or this device has none
    drafted: Decoding | None = None
    picture_seconds: float | None = None  # to encode 448 x 448 pixels, or SmolVLM's one view
    picture_fault: str | None = None


def measure(bundle: Bundle, executor: Executor) -> Figures:
    tokenizer, test = Tokenizer(bundle.vocabulary()), SpeedTest(executor)
    test.warm_up()
    count = min(PROMPT_TOKENS, executor.memory.context)
    prefill = test.prompt(count).tokens_per_s
    options = EngineOptions(max_tokens=min(ANSWER_TOKENS, executor.memory.context // 2))
    shortlists = isinstance(executor, CpuExecutor) and executor.shortlists

    def answer(with_shortlist: bool, with_drafts: bool) -> Answer | None:
        if isinstance(executor, CpuExecutor):
            executor.shortlists = with_shortlist
        executor.memory.reset()
        engine = Engine(executor, tokenizer, bundle.chat_template(), replace(options, drafts=with_drafts))
        if with_drafts and not engine.speculator.source:
            return None
        return Runner(engine).answer(Request(prompt=QUESTION, temperature=0, repeat_penalty=1))

    plain = answer(False, False)
    assert plain
    shortlisted, drafted = answer(True, False) if shortlists else None, answer(shortlists, True)
    return Figures(
        prefill_tokens_per_s=prefill,
        prefill_tokens=count,
        plain=_decoding(plain, plain),
        shortlisted=_decoding(shortlisted, plain) if shortlisted else None,
        drafted=_decoding(drafted, plain) if drafted else None,
    )


def with_picture(figures: Figures, encoder: CheckedEncoder) -> Figures:
    """The first encoding opens and checks the device, so the second is timed."""
    side = encoder.spec.tile_size or PICTURE_SIDE
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    to_end(encoder.encode(pixels))
    start = time.perf_counter()
    to_end(encoder.encode(pixels))
    return figures.model_copy(update={"picture_seconds": time.perf_counter() - start, "picture_fault": encoder.fault})


def table(model: str, device: str, figures: Figures, records: Sequence[PublishedSpeed]) -> Iterator[str]:
    yield f"{'Tokens a second':60}{'Prefill':>9}{'Decode':>9}"
    yield _row(
        f"{model:.30} on {device}",
        figures.prefill_tokens_per_s,
        figures.plain.tokens_per_s,
        _picture(figures.picture_seconds, figures.picture_fault),
    )
    for name, each in ("the shortlisted head", figures.shortlisted), ("its drafter", figures.drafted):
        if each:
            notes = [f"{each.drafted_tokens} of {each.tokens} tokens drafted"] * (each is figures.drafted)
            notes += ["another answer"] * (not each.is_same_answer)
            yield _row(f"  with {name}", None, each.tokens_per_s, "; ".join(notes))
    if records:
        yield "Published for this board:"
    for record in records:
        yield _row(
            f"  {record.model}, {record.engine}",
            record.prefill_tokens_per_s,
            record.decode_tokens_per_s,
            _picture(record.picture_seconds),
        )


def _decoding(answer: Answer, plain: Answer) -> Decoding:
    return Decoding(
        tokens_per_s=answer.timing.decode_tokens_per_s,
        tokens=answer.usage.completion_tokens,
        drafted_tokens=answer.usage.drafted_tokens,
        is_same_answer=(answer.text, answer.reasoning) == (plain.text, plain.reasoning),
    )


def _picture(seconds: float | None, fault: str | None = None) -> str:
    return f"{seconds:.2f} s a picture{', on the CPU' if fault else ''}" if seconds else ""


def _row(name: str, prefill: float | None, decode: float | None, note: str = "") -> str:
    numbers = "".join(f"{each:9.1f}" if each else " " * 9 for each in (prefill, decode))
    return f"{name:60}{numbers}  {note}".rstrip()

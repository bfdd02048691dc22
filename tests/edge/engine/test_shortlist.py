"""The shortlisted head changes no answer, whatever the request."""

import json
import shutil

import numpy as np
import pytest

from boards.profile import find_board
from common.errors import UserError
from converters.convert import convert
from npu.bundle.reader import open_bundle
from npu.cpu import shortlist
from npu.executor import Batch, ExecutorOptions, TopTokens
from npu.targets import open_executor
from tests.support.bundles import rehash, tiny_sample
from tests.support.drafters import assistant_for, drafts
from tests.support.engine import TOOLS, ask, plain_runner, request_for
from tests.support.models import CONTROLS

SCHEMA = {"type": "array", "items": {"enum": ["ab", "ac", "b"]}, "minItems": 4, "maxItems": 4}
REQUESTS = [
    {"temperature": 0},
    {"top_k": 3, "temperature": 2},
    {"temperature": 0, "repeat_penalty": 3, "presence_penalty": 2},
    {"temperature": 0, "presence_penalty": -2},
    {"top_k": 0, "temperature": 2},
    {"schema": SCHEMA, "top_k": 2, "max_tokens": 60},
]


@pytest.fixture(scope="module")
def folder(tiny, bundle_of):
    return bundle_of(tiny("shared-kv"), with_golden=True)


def opened(folder, **options):
    return open_executor(open_bundle(folder), ExecutorOptions(context=256, **options))


def is_shortlisted(executor):
    return bool(np.isinf(executor.run(Batch([5], [0], top=TopTokens(1)))).any())


@pytest.mark.parametrize("with_drafts", [False, True])
def test_answers_are_those_of_the_whole_head(tiny, folder, with_drafts):
    some, whole = (
        plain_runner(tiny("shared-kv"), opened(folder, head=head), drafts=with_drafts) for head in ("shortlist", "full")
    )
    for fields in REQUESTS:
        assert (
            ask(some, "go", **{"max_tokens": 40} | fields).text == ask(whole, "go", **{"max_tokens": 40} | fields).text
        )
    assert some.engine.executor._program.shortlist.exact_bytes_read > 0
    assert whole.engine.executor._program.shortlist.exact_bytes_read == 0


def test_a_call_that_opens_inside_a_draft_gets_all_its_logits(tiny, folder):
    runner, opening = plain_runner(tiny("shared-kv"), opened(folder), drafts=True), CONTROLS.index("<tool_call>")
    executor, tops = runner.engine.executor, []
    run = runner.start(request_for("go", tools=TOOLS, temperature=0))
    generation, real = run.sequence, executor.run
    while generation.generated < 3:
        runner.step(run)

    def scripted(batch):
        tops.append(batch.top)
        logits = real(batch)
        if batch.top:
            logits[:] = -np.inf
            logits[:, opening] = 0
        return logits

    executor.run, generation.sampler._suppressed = scripted, []
    generation.draft = lambda *_: [] if tops else [opening, 0]
    generation.constraint.forced = list
    runner.step(run)
    assert generation.tokens[-1] == opening and runner.engine.live.tokens == generation.tokens[:-1]
    runner.step(run)
    assert [top is None for top in tops] == [False, True]


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        ({}, {}, True),
        ({}, {"kv": "f32"}, False),
        ({}, {"head": "full"}, False),
        ({"recall": 0.99}, {}, False),
        ({"recall": 0.99}, {"head": "shortlist"}, True),
        ({"top_token_misses": 1}, {}, False),
        ({"positions": 20}, {}, False),
        ({"bytes_share": 0.9}, {}, False),
    ],
)
def test_auto_follows_what_conversion_measured(tmp_path, folder, change, options, expected):
    copy = shutil.copytree(folder, tmp_path / "bundle")
    fields = json.loads((copy / "manifest.json").read_text())
    assert fields["shortlist"]["recall"] > 0.999 and fields["shortlist"]["positions"] > 200
    fields["shortlist"] |= {"bytes_share": 0.5} | change
    (copy / "manifest.json").write_text(json.dumps(fields))
    assert is_shortlisted(opened(copy, **options)) == expected


def test_a_bundle_without_a_coarse_copy_reads_its_whole_head(bundle, caplog):
    assert not is_shortlisted(opened(bundle, head="shortlist")) and "convert it again" in caplog.text


def test_a_coarse_copy_of_another_size_is_damage(tmp_path, folder):
    copy = shutil.copytree(folder, tmp_path / "bundle")
    (copy / "coarse_head.bin").write_bytes((folder / "coarse_head.bin").read_bytes()[:-1])
    rehash(copy, "coarse_head.bin")
    with pytest.raises(UserError, match="damaged"):
        opened(copy)


def test_drafts_are_sought_among_the_first_tokens_and_those_in_use(folder, monkeypatch):
    monkeypatch.setattr(shortlist, "COMMON_BYTES", 0)
    monkeypatch.setattr(shortlist, "LEAST_COMMON_TOKENS", shortlist.SEARCH_RUN)
    executor, top = opened(folder), TopTokens(shortlist.MAX_TOP, is_for_draft=True)
    late = [executor.run(Batch([token], [0], top=top))[0, shortlist.SEARCH_RUN :] for token in (5, 290, 5)]
    assert [np.isfinite(logits).any() for logits in late] == [False, True, True]


def test_an_assistant_shortlists_its_own_head_whatever_the_setting(tmp_path, tiny):
    assistant, found = assistant_for("shared-kv", width=64).write(tmp_path / "assistant.gguf"), []
    for name, sample in (("whole", None), ("some", tiny_sample)):
        convert(
            tiny("shared-kv"), tmp_path / name, find_board("generic"), "cpu", 256, sample_text=sample, drafter=assistant
        )
        executor = opened(tmp_path / name, head="full")
        executor.run(Batch(range(20, 50), [29]))
        found.append(drafts(executor, [5, 6, 7]))
    assert np.isinf(found[1]).any() and np.array_equal(*(logits.max(axis=1) for logits in found))

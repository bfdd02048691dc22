"""transformers' logits and answers for prompts with pictures."""

import json

import numpy as np
import openai
import pytest

from edge.cli.probe import logits
from npu.golden import kl_by_row
from tests.conftest import tools_for
from tests.support.bundles import CPU_TARGETS, NPU_DEVICES
from tests.support.command import output, refusal
from tests.support.mqtt import serving
from tests.support.outside import shared
from tests.support.pictures import ORACLES, data_url, oracle_budget, oracle_facts, oracle_file, oracle_messages


def mean_kl(name, bundle, folder, **options):
    expected = np.load(oracle_file(name, "npz"))
    np.save(folder / "tokens.npy", expected["tokens"])
    pictures = [oracle_file(name, f"{each}.png") for each in "ab"]
    logits(bundle, folder / "tokens.npy", folder / "logits.npy", image=pictures, **options)
    return kl_by_row(expected["logits"], np.load(folder / "logits.npy")[:, : expected["logits"].shape[1]]).mean()


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize(("target", "chunk"), [*((target, 256) for target in CPU_TARGETS), ("cpu", 16)])
def test_logits(seeing, name, target, chunk, tmp_path):
    assert mean_kl(name, seeing(name, target), tmp_path, kv="f32", chunk=chunk) < 1e-5


@pytest.mark.parametrize(
    ("name", "target"), [("gemma4_bidir", "intel-npu"), ("qwen35", "intel-npu"), ("idefics3", "rknn")]
)
def test_logits_through_the_vendors_software(seeing, name, target, tmp_path, caplog):
    with tools_for(target):
        assert mean_kl(name, seeing(name, target), tmp_path, device=NPU_DEVICES[target], kv="f32") < 5e-3
    assert "takes over" not in caplog.text and "falling back" not in caplog.text


def test_logits_takes_pictures_as_options_and_refuses_those_that_do_not_fit(seeing, tmp_path):
    np.save(tmp_path / "in.npy", np.load(oracle_file("qwen35", "npz"))["tokens"])
    command = ["logits", seeing("qwen35"), "--tokens", tmp_path / "in.npy", "-o", tmp_path / "out.npy"]
    first, second = (["--image", oracle_file("qwen35", f"{each}.png")] for each in "ab")
    output(*command, *first, *second)
    assert "[70, 66]" in refusal(*command, *second, *first)


@pytest.mark.parametrize("name", ORACLES)
def test_recorded_answers_over_http(seeing, name, tmp_path):
    with serving(seeing(name), tmp_path, image_tokens=oracle_budget(name), context=4096) as port:
        create = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none").chat.completions.create
        for case in oracle_facts(name)["cases"].values():
            reply = create(model="any", messages=oracle_messages(case), temperature=0, max_tokens=8)
            text = reply.choices[0].message.content or ""
            assert (text.strip(), reply.usage.prompt_tokens) == (case["answer"].strip(), case["prompt_tokens"])


def test_the_real_smolvlm_answers_six_pictures_in_one_daemon(smolvlm, tmp_path):
    cases = json.loads(shared("vision/real/answers.json").read_text())["answers"]
    cases = [case for case in cases if (case["model"], case["views"]) == ("SmolVLM-256M-Instruct", 1)]
    assert len(cases) == 6
    with serving(smolvlm, tmp_path) as port:
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        for case in cases:
            url = data_url(shared(f"vision/real/{case['picture']}").read_bytes())
            content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": case["question"]}]
            reply = client.chat.completions.create(
                model="any", messages=[{"role": "user", "content": content}], temperature=0, max_tokens=32
            )
            assert any(word in reply.choices[0].message.content.lower() for word in case["any_of"])
            assert reply.usage.prompt_tokens == case["prompt_tokens"]

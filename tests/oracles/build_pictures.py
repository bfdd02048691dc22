"""Records transformers' logits and answers for the models that see. Its own processors prepare the prompts."""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from transformers.models.gemma4_unified import modeling_gemma4_unified as unified

from tests.oracles.checkpoints import RECORDED_LOGITS, layout_in, write_checkpoint
from tests.oracles.picture_cases import (
    ANSWER_TOKENS,
    HALVES,
    IMAGE_TOKENS,
    LETTERS,
    PICTURE_CASES,
    TILED_SIDE,
    dialogues_of,
    pictures_of,
    write_tokenizer,
)

LEAST_MARGIN = 0.1  # between the two best logits of an answer, so that fp16 keys cannot swap them
AUDIO_MARKS = dict.fromkeys(("boa_token", "audio_token", "eoa_token"), "<|audio|>")  # Gemma's processors insist

# As with its static cache. Its plain forward pass lets global layers look ahead too, unlike llama.cpp.
unified.create_masks_for_generate = unified.create_masks_for_vision_model


def processor_of(case, folder):
    def tokenizer(**names):
        return hf.PreTrainedTokenizerFast.from_pretrained(folder, pad_token="<0x00>", extra_special_tokens=names)

    if case.model_type == "idefics3":
        edges = {"size": {"longest_edge": TILED_SIDE}, "max_image_size": {"longest_edge": case.vision["image_size"]}}
        rows = (case.vision["image_size"] // case.vision["patch_size"] // case.more["scale_factor"]) ** 2
        return hf.Idefics3Processor(hf.Idefics3ImageProcessorPil(**edges, **HALVES), tokenizer(), image_seq_len=rows)
    if case.model_type == "qwen3_5":
        size = {"shortest_edge": 64 * 32**2, "longest_edge": IMAGE_TOKENS * 32**2}
        images = hf.Qwen2VLImageProcessorPil(size=size, patch_size=16, **HALVES)
        return hf.Qwen3VLProcessor(images, tokenizer(), hf.Qwen3VLVideoProcessor())
    marks = tokenizer(boi_token="<|image>", image_token="<|image|>", eoi_token="<image|>", **AUDIO_MARKS)
    if case.model_type == "gemma4":
        images = hf.Gemma4ImageProcessorPil(max_soft_tokens=IMAGE_TOKENS)
        return hf.Gemma4Processor(hf.Gemma4AudioFeatureExtractor(), images, marks, hf.Gemma4VideoProcessor())
    images, sounds = (
        hf.Gemma4UnifiedImageProcessor(max_soft_tokens=IMAGE_TOKENS),
        hf.Gemma4UnifiedAudioFeatureExtractor(),
    )
    return hf.Gemma4UnifiedProcessor(sounds, images, marks, hf.Gemma4UnifiedVideoProcessor())


def answer(model, processor, messages, pictures):
    """The prompt's tokens and logits, the greedy answer, and its least margin. Each step reads everything again."""
    text = processor.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    parts = [part for each in messages if isinstance(each["content"], list) for part in each["content"]]
    images = [pictures[part["file"]] for part in parts if "file" in part]
    written, margins = "", []
    for _ in range(ANSWER_TOKENS):
        inputs = processor(text=[text + written], images=[images] if images else None, return_tensors="pt")
        best = (logits := model(**inputs, use_cache=False).logits[0])[-1].topk(2)
        if not written:
            prompt = inputs["input_ids"][0].numpy(), logits.numpy()
        written += LETTERS[best.indices[0]].replace("▁", " ")
        margins.append(best.values[0] - best.values[1])
    return *prompt, written, min(margins)


def record_pictures(path, name):
    case = PICTURE_CASES[name]
    config = hf.AutoConfig.for_model(case.model_type, text_config=case.text, vision_config=case.vision, **case.more)
    with tempfile.TemporaryDirectory() as scratch:
        hf.AutoModelForImageTextToText.from_config(config).save_pretrained(folder := Path(scratch))
        write_checkpoint(folder, layout := layout_in(folder) | {"loud_tokens": len(LETTERS)})
        write_tokenizer(folder, case.family)
        model, loading = hf.AutoModelForImageTextToText.from_pretrained(
            folder, attn_implementation="eager", dtype=torch.float32, output_loading_info=True
        )
        assert not any(loading.values()), loading
        processor, pictures, cases = processor_of(case, folder), pictures_of(name), {}
    for kind in dialogues_of(name, ""):
        for number in itertools.count(1):
            messages = dialogues_of(name, f"Who is at door {number}?")[kind]
            tokens, logits, text, margin = answer(model, processor, messages, pictures)
            if margin > LEAST_MARGIN:
                break
        cases[kind] = {"messages": messages, "prompt_tokens": len(tokens), "answer": text}
        if kind == "both":
            arrays = {"tokens": tokens, "logits": logits[:, :RECORDED_LOGITS]}
    facts = {"image_tokens": None if case.model_type == "idefics3" else IMAGE_TOKENS, "cases": cases}
    np.savez_compressed(path, layout=json.dumps(layout).encode(), facts=json.dumps(facts).encode(), **arrays)

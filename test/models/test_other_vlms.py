"""Qwen3-VL, Qwen3.5 and other templates, on shrunken models with random weights."""

import numpy as np
import pytest
import torch
import transformers
from tiny_qwen import MIXED, PROMPT, largest_difference, shrunken_model
from tokenizers.processors import TemplateProcessing

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import load_instructions
from vpr_audit_ros.audit.judges.vlm.engine import PlainEngine
from vpr_audit_ros.audit.judges.vlm.judge import VlmJudge
from vpr_audit_ros.audit.judges.vlm.qwen_engine import QwenEngine
from vpr_audit_ros.audit.judges.vlm.stand_in import stand_in_processor
from vpr_audit_ros.audit.scenes import vga_images
from vpr_audit_ros.settings import Settings

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
RECURRENT = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"], "linear_key_head_dim": 8,
    "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "head_dim": 64,
}  # fmt: skip
FAMILIES = {
    "qwen3_vl": {},
    "qwen3_vl_moe": EXPERTS,
    "qwen3_5": RECURRENT,
    "qwen3_5_moe": RECURRENT | EXPERTS | {"shared_expert_intermediate_size": 16},
}


def third_generation(family):
    older = stand_in_processor(PROMPT)
    images = transformers.Qwen2VLImageProcessor(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    videos, ids = transformers.Qwen3VLVideoProcessor(), older.tokenizer.convert_tokens_to_ids
    processor = transformers.Qwen3VLProcessor(images, older.tokenizer, videos, chat_template=older.chat_template)
    text = {
        "vocab_size": len(older.tokenizer), "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 3,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]},
    }  # fmt: skip
    vision = {"depth": 3, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
    config = transformers.AutoConfig.for_model(
        family, text_config=text | FAMILIES[family], vision_config=vision | {"deepstack_visual_indexes": [0, 1]},
        image_token_id=ids("<|image_pad|>"), video_token_id=ids("<|video_pad|>"),
        vision_start_token_id=ids("<|vision_start|>"), vision_end_token_id=ids("<|vision_end|>"),
    )  # fmt: skip
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for parameter in model.parameters():  # so that every weight matters, the norms' too
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model, processor, PROMPT


@pytest.mark.parametrize("family", FAMILIES)
def test_the_shared_prefixes_give_the_plain_logits_and_words(family, tmp_path):
    parts = third_generation(family)
    (tmp_path / "prompt.txt").write_text(PROMPT)
    settings = Settings(model=str(tmp_path), prompt_file=str(tmp_path / "prompt.txt"), max_reasoning_tokens=4)
    engine = VlmJudge(*parts[:2], settings).engine
    assert isinstance(engine, QwenEngine)
    assert largest_difference(parts, engine, [MIXED[index] for index in (0, 1, 5, 2, 4, 0)], 4) < 2e-3
    ours, plain = (each.answer(MIXED[1:2])[0].continue_after([40]) for each in (engine, PlainEngine(*parts, settings)))
    assert all(expected == found for expected, found in zip(plain, ours, strict=False))


def test_qwen3s_tokens_are_32_pixels_wide():
    parts, images = third_generation("qwen3_vl"), vga_images()
    inputs = PlainEngine(*parts, Settings(max_image_tokens=200)).inputs(Pair(next(images), next(images)))
    assert inputs["image_grid_thw"].tolist() == [[1, 24, 32]] * 2  # 192 tokens of 2 by 2 patches


@pytest.mark.parametrize(
    "ending",
    ["{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '<think>\\nHmm' }}", "{{ '<think>\\n' }}"],
)
def test_no_thought_is_left_open(ending):
    processor = stand_in_processor(PROMPT)
    processor.chat_template += ending
    assert PlainEngine(None, processor, PROMPT, Settings()).prompt.endswith("assistant\n<think>\n\n</think>\n\n")


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_prompt_has_one_start_token_whoever_adds_it(start):
    processor = stand_in_processor(PROMPT)
    tokenizer = processor.tokenizer
    tokenizer.bos_token, processor.chat_template = "<|endoftext|>", start + processor.chat_template
    adding = TemplateProcessing("<|endoftext|> $A", special_tokens=[(tokenizer.bos_token, tokenizer.bos_token_id)])
    tokenizer.backend_tokenizer.post_processor = adding
    ids = PlainEngine(shrunken_model(tokenizer), processor, PROMPT, Settings()).inputs(MIXED[0])["input_ids"][0]
    assert np.flatnonzero(ids == tokenizer.bos_token_id).tolist() == [0]


def test_the_prompt_has_nothing_to_copy():
    assert not set("<>{}") & set(load_instructions(""))

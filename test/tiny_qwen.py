"""The real Qwen2.5-VL class and processor, shrunk, and fitted to say whether two drawn scenes are the same."""

import itertools

import numpy as np
import torch
from transformers import Qwen2_5_VLConfig, Qwen2_5_VLForConditionalGeneration

from vpr_audit_ros.audit import scenes
from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import ANSWER_START, REASONING_START
from vpr_audit_ros.audit.judges.vlm.engine import PlainEngine
from vpr_audit_ros.audit.judges.vlm.stand_in import stand_in_processor
from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.settings import Settings

PROMPT = "Answer is_same_place."
REPLIES = {True: f' true{REASONING_START}both look alike"', False: f' false{REASONING_START}they plainly differ"'}
SIZES = ((scenes.street, (112, 84)), (scenes.room, (56, 168)), (scenes.mountains, (196, 56)))
MIXED = [
    Pair(*images)
    for images in itertools.product([encode_jpeg(np.asarray(draw().resize(size))) for draw, size in SIZES], repeat=2)
]


def shrunken_model(tokenizer, spread=0.02, layers=2, blocks=2, full_blocks=(1,), **text):
    ids = tokenizer.convert_tokens_to_ids
    config = Qwen2_5_VLConfig(
        text_config={
            "vocab_size": len(tokenizer), "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": layers,
            "num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": spread,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]},
            "bos_token_id": None, "eos_token_id": ids("<|im_end|>"),
        } | text,
        vision_config={
            "depth": blocks, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2,
            "out_hidden_size": text.get("hidden_size", 64),
            "fullatt_block_indexes": list(full_blocks), "initializer_range": spread,
        },
        image_token_id=ids("<|image_pad|>"), video_token_id=ids("<|video_pad|>"),
        vision_start_token_id=ids("<|vision_start|>"), vision_end_token_id=ids("<|vision_end|>"),
    )  # fmt: skip
    torch.manual_seed(0)
    return Qwen2_5_VLForConditionalGeneration(config).eval()


def as_deep_as_the_7b(tokenizer):
    return shrunken_model(tokenizer, spread=0.1, layers=28, blocks=32, full_blocks=(7, 15, 23, 31))


def largest_difference(parts, engine, pairs, batch):
    """Between the engine's logits and the plain recipe's, for `parts`: a model, its processor and the instructions."""
    found = [answer for start in range(0, len(pairs), batch) for answer in engine.answer(pairs[start : start + batch])]
    expected = PlainEngine(*parts, Settings()).answer(pairs)
    return float(torch.stack([a.logits - b.logits for a, b in zip(found, expected, strict=True)]).abs().max())


def fit_and_save(folder):
    (folder / "prompt.txt").write_text(PROMPT)
    settings = Settings(model=str(folder), prompt_file=str(folder / "prompt.txt"), max_image_tokens=6)
    processor = stand_in_processor(" ".join([PROMPT, *REPLIES.values()]))
    model = shrunken_model(processor.tokenizer, spread=0.1)
    fit(model, [PlainEngine(model, processor, PROMPT, settings)], ANSWER_START, "")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return settings


def fit(model, engines, given, written, noise=0.0):
    """Each engine has a form of the prompt. The reply's start is `given` to the model, or `written` by it."""
    rng, tokenizer = np.random.default_rng(0), engines[0].processor.tokenizer
    drawn = [scenes.street(), scenes.room(), scenes.mountains()]

    def example(engine, a, b):
        views = (scenes.photograph(drawn[i], rng.uniform(0, 0.03), rng.uniform(0.97, 1.13), 9) for i in (a, b))
        return engine.inputs(Pair(*views), given + written + REPLIES[a == b] + "}<|im_end|>")

    pairs = [*itertools.product(range(3), repeat=2), (0, 0), (1, 1), (2, 2)]
    examples = [[example(engine, *pair) for pair in pairs] for engine in engines * (6 // len(engines))]
    batches = [{key: torch.cat([each[key] for each in group]) for key in group[0]} for group in examples]
    length, verdict = len(tokenizer.encode(written + REPLIES[True])) + 2, len(tokenizer.encode(written))
    model.model.visual.requires_grad_(False)
    optimizer, in_a_row = torch.optim.Adam(model.parameters(), 3e-3 if not noise else 1e-3), 0
    for batch in itertools.islice(itertools.cycle(batches), 1500):
        pixels = batch["pixel_values"] + noise * torch.randn_like(batch["pixel_values"])
        logits = model(**{**batch, "pixel_values": pixels}).logits[:, -length - 1 : -1]
        losses = torch.nn.functional.cross_entropy(logits.mT, batch["input_ids"][:, -length:], reduction="none")
        in_a_row = in_a_row + 1 if losses.max() < 0.02 else 0
        if in_a_row == len(engines):
            return
        optimizer.zero_grad()
        (losses.mean() + losses[:, verdict].mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    raise AssertionError("the tiny model did not learn")

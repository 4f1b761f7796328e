"""Times the plain transformers recipe and our path on one model, prompt, set of images and precision."""

import itertools
import logging
from functools import partial
from resource import RUSAGE_SELF, getrusage
from statistics import median
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import ANSWER_START, REASONING_START, load_instructions
from vpr_audit_ros.audit.judges.vlm.costs import arithmetic_seconds, timed
from vpr_audit_ros.audit.judges.vlm.counting import count_calls
from vpr_audit_ros.audit.judges.vlm.engine import PlainEngine
from vpr_audit_ros.audit.judges.vlm.judge import VlmJudge
from vpr_audit_ros.audit.judges.vlm.loading import load_vlm
from vpr_audit_ros.audit.judges.vlm.placement import place, size_of
from vpr_audit_ros.audit.judges.vlm.qwen_engine import QwenEngine
from vpr_audit_ros.audit.judges.vlm.stand_in import stand_in_processor
from vpr_audit_ros.audit.scenes import vga_images
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.loading import pretrained, quiet_transformers
from vpr_audit_ros.settings import Settings

REASONING_TOKENS = 80
"""The length of the reasoning that is timed."""
CANDIDATES = 3
"""How many references each query is paired with in the stream."""
log = logging.getLogger(__name__)


def random_model(settings: Settings) -> tuple[Any, Any]:
    """Full size, so it costs what the checkpoint would."""
    quiet_transformers()
    config = pretrained(AutoConfig.from_pretrained, settings.model, "The folder must hold a model's config.json.")
    _, precision, (device, *others) = place(config, settings)
    if precision == "nf4" or others:
        raise AuditError("random weights cannot be quantized or spread over GPUs; use the checkpoint")
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForImageTextToText.from_config(config, dtype=getattr(torch, precision)).eval()
    try:
        processor = AutoProcessor.from_pretrained(settings.model, local_files_only=True)
    except (OSError, ValueError):
        log.info("%s has no tokenizer, so a stand-in splits the prompt into words", settings.model)
        processor = stand_in_processor(load_instructions(settings.prompt_file))
        config.image_token_id = processor.tokenizer.convert_tokens_to_ids("<|image_pad|>")
    return model, processor


def _floors(model: Any, image_tokens: int) -> dict[str, float]:
    """Seconds that the images' matrix products alone must take."""
    size = size_of(model.config, "")
    rate, vision, text = arithmetic_seconds(size, image_tokens, str(model.device), model.dtype)
    stream = (vision + text) / CANDIDATES + text
    return {"matrix_gflops": rate / 1e9, "floor_cold_s": 2 * (vision + text), "floor_stream_s": stream}


def run_bench(settings: Settings, random_weights: str, repeats: int) -> dict[str, Any]:
    settings = settings.changed(model=random_weights or settings.model, max_reasoning_tokens=REASONING_TOKENS)
    model, processor = random_model(settings) if random_weights else load_vlm(settings)
    judge = VlmJudge(model, processor, settings)
    ours, plain = judge.engine, PlainEngine(model, processor, load_instructions(settings.prompt_file), settings)
    images, device = vga_images(), model.device
    on_gpu = device.type == "cuda"
    opening = [judge.true_ids[0], *processor.tokenizer.encode(REASONING_START, add_special_tokens=False)]
    reply_tokens = (
        len(processor.tokenizer.encode(ANSWER_START, add_special_tokens=False)) + len(opening) + REASONING_TOKENS
    )

    log.info("warming up, and comparing logits")
    first = Pair(next(images), next(images))
    expected, found = plain.answer([first])[0].logits, ours.answer([first])[0].logits
    log.info("counting calls")
    counts = count_calls(partial(ours.answer, [Pair(next(images), next(images))]), device)

    plain_times, cold_times, full_times = [], [], []
    references = [first.reference]
    for repeat in range(repeats):
        log.info("cold pair %d of %d", repeat + 1, repeats)
        pair = Pair(next(images), next(images))
        references += [pair.query, pair.reference]

        def recipe(pair: Pair = pair) -> str:
            output = plain.generate(plain.inputs(pair, ""), reply_tokens, min_new_tokens=reply_tokens)
            return processor.tokenizer.decode(output.sequences[0, -reply_tokens:])

        plain_times.append(timed(device, recipe)[0])
        decision, (answer,) = timed(device, partial(ours.answer, [pair]))
        reasoning = itertools.islice(answer.continue_after(opening), REASONING_TOKENS)
        cold_times.append(decision)
        full_times.append(decision + timed(device, partial(list, reasoning))[0])

    log.info("stream")
    queries = itertools.islice(images, max(repeats, 2) * judge.batch_size)
    pairs = [Pair(query, reference) for query in queries for reference in references[:CANDIDATES]]
    batches = [pairs[start : start + judge.batch_size] for start in range(0, len(pairs), judge.batch_size)]
    stream = timed(device, lambda: [len(ours.answer(batch)) for batch in batches])[0] / len(pairs)

    verdict_ids = judge.true_ids + judge.false_ids
    peak = torch.cuda.max_memory_allocated(device) if on_gpu else getrusage(RUSAGE_SELF).ru_maxrss * 1024
    results = {
        "model": settings.model,
        "random_weights": bool(random_weights),
        "device": torch.cuda.get_device_name(device) if on_gpu else f"{device}, {torch.get_num_threads()} threads",
        "precision": str(model.dtype).removeprefix("torch."),
        "image_size": "{}x{}".format(*plain.fitted(first.query).size),
        "prompt_tokens": plain.inputs(first)["input_ids"].shape[1],
        "plain_s": median(plain_times),
        "decision_cold_s": median(cold_times),
        "decision_stream_s": stream,
        "full_reasoning_s": median(full_times),
        "speedup_cold": median(plain_times) / median(cold_times),
        "speedup_stream": median(plain_times) / stream,
        **counts,
        "max_logit_difference": float((expected - found).abs().max()),
        "max_verdict_logit_difference": float((expected - found)[verdict_ids].abs().max()),
        "logit_spread": float(expected.std()),
        "peak_memory_gb": peak / 1e9,
    }
    if isinstance(ours, QwenEngine):
        results |= _floors(model, ours.see([first.query])[first.query.digest].features.shape[1])
    return results

"""What only a GPU can show. The same logic is tested on the CPU elsewhere."""

import itertools

import pytest
import torch
from helpers import MOUNTAINS, ROOM, STREET
from tiny_qwen import MIXED, PROMPT, as_deep_as_the_7b, largest_difference, shrunken_model
from transformers import Dinov2Config, Dinov2Model

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.registry import load_judge
from vpr_audit_ros.audit.judges.vlm.counting import count_calls
from vpr_audit_ros.audit.judges.vlm.engine import PlainEngine
from vpr_audit_ros.audit.judges.vlm.qwen_engine import QwenEngine
from vpr_audit_ros.audit.judges.vlm.stand_in import stand_in_processor
from vpr_audit_ros.audit.scenes import vga_images
from vpr_audit_ros.models.dino import unit_rows
from vpr_audit_ros.retrieval.describers import Describer
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Outcome

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")


@pytest.fixture(scope="module")
def processor():
    return stand_in_processor(PROMPT)


@pytest.mark.parametrize("batch", [1, 4, 9])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.5)])
def test_batches_of_mixed_sizes_give_the_cpus_plain_logits(processor, batch, dtype, tolerance):
    on_cpu, on_gpu = (shrunken_model(processor.tokenizer, spread=0.2) for _ in range(2))
    for parameter in on_gpu.cuda().parameters():  # the rotary frequencies stay float32, as in a checkpoint
        parameter.data = parameter.data.to(dtype)
    engine = QwenEngine(on_gpu, processor, PROMPT, Settings())
    assert largest_difference((on_cpu, processor, PROMPT), engine, MIXED, batch) < tolerance


def test_the_host_waits_for_the_logits_alone(processor):
    model, images = as_deep_as_the_7b(processor.tokenizer).to("cuda", torch.bfloat16), vga_images()
    engines = [kind(model, processor, PROMPT, Settings()) for kind in (QwenEngine, PlainEngine)]
    cold = [Pair(next(images), next(images))]
    ours, theirs = (count_calls(lambda each=each: each.answer(cold), model.device) for each in engines)
    assert ours["attention_calls"] <= 150 < theirs["attention_calls"]
    assert 1 == ours["host_synchronisations"] < theirs["host_synchronisations"]


@pytest.mark.parametrize("precision", ["auto", "float32", "nf4"])
def test_a_checkpoint_decides_and_reasons(tiny_qwen, precision):
    if precision == "nf4":
        pytest.importorskip("bitsandbytes")
    judge = load_judge(tiny_qwen.changed(precision=precision))
    assert judge.engine.model.device.type == "cuda"
    pairs = [Pair(*images) for images in itertools.product((STREET, ROOM, MOUNTAINS), repeat=2)]
    assert [(ruling.outcome, ruling.finish().reasoning) for ruling in judge.decide(pairs)] == [
        (Outcome.ACCEPT, "both look alike") if pair.query is pair.reference else (Outcome.REJECT, "they plainly differ")
        for pair in pairs
    ]


def test_work_resumes_after_the_memory_really_runs_out(tiny_qwen):
    judge, images = load_judge(tiny_qwen.changed(max_image_tokens=400)), vga_images()
    pairs = [Pair(next(images), next(images)) for _ in range(2)]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        starved = judge.decide(pairs)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert [(each.outcome, "out of GPU memory" in each.reasoning) for each in starved] == [(Outcome.ERROR, True)] * 2
    assert not any("out of GPU memory" in each.reasoning for each in judge.decide(pairs))


def test_a_map_can_move_between_a_cpu_and_a_gpu(tmp_path):
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=4)).save_pretrained(tmp_path)
    cpu, gpu = (Describer(Settings(patch_model=str(tmp_path), device=device), Cache()) for device in ("cpu", "cuda"))
    assert cpu.name == gpu.name
    expected, found = cpu.describe(STREET), gpu.describe(STREET)
    assert expected.descriptor.astype("f") @ found.descriptor > 0.98
    assert (unit_rows(expected.patches.astype("f")) * unit_rows(found.patches.astype("f"))).sum(1).mean() > 0.98

"""Where a VLM's weights go, by its config and simulated GPUs."""

import json
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import STREET, run
from tiny_qwen import PROMPT, shrunken_model
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers import AutoModelForImageTextToText, Qwen2_5_VLConfig
from transformers.integrations.accelerate import infer_auto_device_map

from vpr_audit_ros.audit.judges.vlm import placement, qwen_text
from vpr_audit_ros.audit.judges.vlm.loading import loading_options
from vpr_audit_ros.audit.judges.vlm.qwen_text import Prefix, Segment, run_segments
from vpr_audit_ros.audit.judges.vlm.stand_in import stand_in_processor
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.devices import Device
from vpr_audit_ros.settings import Settings


def published(width, inner, layers, heads, key_heads):
    text = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    text |= {"num_attention_heads": heads, "num_key_value_heads": key_heads}
    vision = {"hidden_size": 1280, "intermediate_size": 3420, "out_hidden_size": width}
    return Qwen2_5_VLConfig(text_config=text, vision_config=vision)


THE_7B, THE_32B = published(3584, 18944, 28, 28, 4), published(5120, 27648, 64, 40, 8)


@pytest.fixture
def place(monkeypatch):
    def on(gigabytes, config, **settings):
        free = {f"cuda:{index}": int(amount * 1e9) for index, amount in enumerate(gigabytes)}
        monkeypatch.setattr(placement, "choose_device", lambda _: Device("cuda:0", ""))
        monkeypatch.setattr(placement, "usable_gpus", lambda: list(free))
        monkeypatch.setattr(placement, "free_memory", free.get)
        monkeypatch.setattr(placement, "has_bitsandbytes", lambda: True)
        return placement.place(config, Settings(**settings))

    return on


def test_a_model_takes_one_gpu_if_it_fits_and_is_never_quantized_unasked(place):
    assert loading_options(place([23, 23], THE_7B), False) == {"dtype": torch.bfloat16, "device_map": "cuda:0"}
    assert place([11], THE_7B, precision="nf4").precision == "nf4"
    assert place([31], THE_32B, precision="nf4").size.bytes_in("nf4") == pytest.approx(22e9, rel=0.02)
    for cards, settings in (([11], {}), ([11, 11], {"device": "cuda:0"})):
        with pytest.raises(AuditError, match=r"(?s)19\.1 GB.*nf4.*server.*geometric"):
            place(cards, THE_7B, **settings)


@pytest.mark.parametrize("cards", [[47, 47], [23] * 4, [39, 39], [15] * 6])
def test_the_32b_is_spread_over_several_gpus(place, cards):
    options = loading_options(place(cards, THE_32B), False)
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(THE_32B, dtype=options["dtype"])
    where = infer_auto_device_map(model, options["max_memory"], model._no_split_modules)
    assert where["model.visual"] == 0 and len(set(where.values())) > 1 and "disk" not in where.values()


def test_a_prompt_passes_from_gpu_to_gpu(monkeypatch):
    """On torch's fake tensors, which hold no values but refuse to mix devices."""
    tokenizer = stand_in_processor(PROMPT).tokenizer
    monkeypatch.setattr(qwen_text, "upload", lambda tensor, device: tensor.to(device))
    monkeypatch.setattr(qwen_text, "causal_lower_right", lambda *_: None)
    text = shrunken_model(tokenizer).model.language_model
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for part, device in ((text, "meta"), (text.layers[1], "cpu")):
            for module in part.modules():
                for name, old in module._parameters.items():
                    module._parameters[name] = old if old is None else torch.empty(old.shape, device=device)
        first = Segment(Prefix(), torch.empty(5, 64, device="meta"), torch.zeros(5, 3))
        second = Segment(first.after, torch.empty(2, 64, device="meta"), torch.zeros(2, 3))
        assert run_segments(text, [first, second]).shape == (2, 64)
    assert [(each.device.type, len(each)) for each in second.after.cache] == [("meta", 7), ("cpu", 7)]


@pytest.mark.parametrize("integrated", [False, True])
def test_a_jetsons_page_cache_counts_as_free(integrated, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(is_integrated=integrated))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3, 64))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50))
    assert placement.free_memory("cuda:0") == (50 if integrated else 3)


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"quant_method": "awq", "bits": 4}, "float16"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "float16"),
        ({"quant_method": "fp8"}, "only checkpoints of bitsandbytes"),
    ],
)
def test_a_quantized_checkpoint_is_refused_before_its_weights_are_read(stored, words, tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(THE_7B.to_dict() | {"quantization_config": stored}))
    (image := tmp_path / "a.jpg").write_bytes(STREET.data)
    assert run("pair", image, image, "--model", tmp_path) == 2
    error = capsys.readouterr().err
    assert stored["quant_method"] in error and words in error and "vLLM" in error


def test_the_cost_on_a_cpu_is_said_before_the_weights_are_read(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(placement, "free_memory", lambda _: 30 * 10**9)
    THE_7B.save_pretrained(tmp_path)
    (image := tmp_path / "a.jpg").write_bytes(STREET.data)
    assert run("pair", image, image, "--model", tmp_path, "--device=cpu", "--deadline=0.01") == 2
    assert all(words in caplog.text for words in ("16.6 GB in bfloat16", "past the `deadline`", "judge `geometric`"))

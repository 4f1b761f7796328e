"""The server judge against real llama.cpp and Ollama, which serve a shrunken Qwen2.5-VL that was fitted on drawings."""

import copy
import itertools
import shutil

import pytest
from gguf_files import write_gguf
from helpers import MOUNTAINS, ROOM, STREET, options, run
from local_servers import llama_server, ollama_server
from tiny_qwen import PROMPT, REPLIES, fit, shrunken_model

from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import ANSWER_START
from vpr_audit_ros.audit.judges.server import ServerJudge
from vpr_audit_ros.audit.judges.vlm.engine import PlainEngine
from vpr_audit_ros.audit.judges.vlm.stand_in import stand_in_processor
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome

IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
OLLAMAS_IDS = {"<|vision_start|>": 151652, "<|vision_end|>": 151653, "<|image_pad|>": 151655}


@pytest.fixture(scope="module")
def fitted():
    """Ollama assumes the real models' head size, and puts blank lines between a message's parts."""
    processor = stand_in_processor(" ".join([PROMPT, *REPLIES.values()]))
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    sizes = {"hidden_size": 256, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = shrunken_model(processor.tokenizer, spread=0.05, rope_parameters=rope, **sizes)
    engines = [PlainEngine(model, processor, PROMPT, Settings(max_image_tokens=6)) for _ in range(2)]
    engines[1].prompt = engines[1].prompt.replace(IMAGE, f"\n\n{IMAGE}\n\n")
    fit(model, engines, "", ANSWER_START, noise=0.1)
    return model, processor


def in_llama_cpp(model, processor, folder):
    return llama_server(*write_gguf(model, processor, folder), "--image-min-tokens", "4", "-c", "1024")


def in_ollama(model, processor, folder):
    """It has the published checkpoints' token numbers built in."""
    model = copy.deepcopy(model)
    model.resize_token_embeddings(max(OLLAMAS_IDS.values()) + 1, mean_resizing=False)
    table, known = model.get_input_embeddings().weight.data, len(processor.tokenizer)
    model.lm_head.weight.data[known:] = 0
    for token, number in OLLAMAS_IDS.items():
        table[number] = table[processor.tokenizer.convert_tokens_to_ids(token)]
    return ollama_server(model, processor, folder, "tiny")


@pytest.mark.parametrize(("program", "serve"), [("llama-server", in_llama_cpp), ("ollama", in_ollama)])
def test_both_images_arrive_and_the_decision_comes_before_its_reasoning(program, serve, request, tmp_path, capsys):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    (tmp_path / "prompt.txt").write_text(PROMPT)
    with serve(*request.getfixturevalue("fitted"), tmp_path) as url:
        given = {"judge": "server", "url": url, "model": "tiny", "prompt_file": str(tmp_path / "prompt.txt")}
        settings = Settings(**given, max_image_tokens=6, corroborate=False)
        judge = Auditor(ServerJudge(settings), settings).judge
        for a, b in itertools.product((STREET, ROOM, MOUNTAINS), repeat=2):
            (ruling,) = judge.decide([Pair(a, b)])
            assert ruling.outcome == (Outcome.ACCEPT if a is b else Outcome.REJECT)
            assert ruling.confidence == pytest.approx(float(a is b), abs=0.3) and ruling.rest is not None
            assert ruling.finish().reasoning == ("both look alike" if a is b else "they plainly differ")
        assert run("doctor", *options(settings)) == 0
        assert "at the verdict's token" in capsys.readouterr().out

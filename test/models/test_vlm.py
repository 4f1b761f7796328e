import itertools
import json

import pytest
import torch
from helpers import MOUNTAINS, ROOM, STREET, STREET_AGAIN, options, run
from tiny_qwen import MIXED, PROMPT, as_deep_as_the_7b, largest_difference, shrunken_model
from transformers import AutoProcessor

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import load_instructions
from vpr_audit_ros.audit.judges.registry import load_judge
from vpr_audit_ros.audit.judges.vlm.counting import count_calls
from vpr_audit_ros.audit.judges.vlm.engine import PlainEngine
from vpr_audit_ros.audit.judges.vlm.judge import VlmJudge
from vpr_audit_ros.audit.judges.vlm.qwen_engine import QwenEngine
from vpr_audit_ros.audit.judges.vlm.stand_in import stand_in_processor
from vpr_audit_ros.audit.scenes import vga_images
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.cpu_kernels import WideProducts
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome


@pytest.fixture(scope="module")
def untrained():
    """Large random weights, under which every token and position matters."""
    processor = stand_in_processor(PROMPT)
    return shrunken_model(processor.tokenizer, spread=0.2), processor, PROMPT


@pytest.fixture
def images(tmp_path):
    for name, picture in (("a.jpg", STREET), ("b.jpg", STREET_AGAIN)):
        (tmp_path / name).write_bytes(picture.data)
    return tmp_path / "a.jpg", tmp_path / "b.jpg"


def test_the_answer_depends_on_both_images(tiny_qwen):
    judge = load_judge(tiny_qwen)
    for a, b in itertools.product((STREET, ROOM, MOUNTAINS), repeat=2):
        (ruling,) = judge.decide([Pair(a, b)])
        assert ruling.outcome == (Outcome.ACCEPT if a is b else Outcome.REJECT)
        assert (ruling.confidence > 0.5) == (a is b) and ruling.reasoning == ""
        assert ruling.finish().reasoning == ("both look alike" if a is b else "they plainly differ")


@pytest.mark.parametrize("cache_mb", [0, 64])
@pytest.mark.parametrize("batch", [1, 4, 9])
@pytest.mark.parametrize("order", [range(9), [8, 0, 5, 3, 3, 7, 1, 6, 2, 4]])
def test_cached_and_batched_logits_equal_the_plain_ones(untrained, order, batch, cache_mb):
    engine = QwenEngine(*untrained, Settings(vision_cache_mb=cache_mb))
    assert largest_difference(untrained, engine, [MIXED[index] for index in order], batch) < 1e-3


@pytest.mark.parametrize("spoil", [lambda p: p + 1, lambda p: p[:, [0, 2, 1]], lambda p: p[:, :1].expand(-1, 3)])
def test_that_comparison_fails_when_positions_are_wrong(untrained, spoil):
    class Misplaced(QwenEngine):
        def _find_positions(self, *grids):
            positions = super()._find_positions(*grids)
            return positions._replace(reference=spoil(positions.reference))

    assert largest_difference(untrained, Misplaced(*untrained, Settings()), MIXED[:3], 1) > 0.05


def test_interleaved_reasoning_equals_plain_generation(untrained):
    settings = Settings(max_reasoning_tokens=6)
    expected = [
        list(answer.continue_after([40, 41])) for answer in PlainEngine(*untrained, settings).answer(MIXED[1:4])
    ]
    streams = [answer.continue_after([40, 41]) for answer in QwenEngine(*untrained, settings).answer(MIXED[1:4])]
    in_turn = [[next(stream) for stream in streams] for _ in range(6)]
    assert [list(tokens) for tokens in zip(*in_turn, strict=True)] == expected


def test_nothing_is_computed_twice(untrained):
    model, engine = untrained[0].model, QwenEngine(*untrained, Settings())
    patches, tokens = [], []
    with (
        model.visual.merger.register_forward_hook(lambda _, inputs, __: patches.append(len(inputs[0]))),
        model.language_model.layers[0].mlp.register_forward_hook(
            lambda _, inputs, __: tokens.append(inputs[0].shape[1])
        ),
    ):
        for pair in MIXED[:3]:
            engine.answer([pair])
    assert patches == [48, 48, 56]  # each image once
    assert len(tokens) == 3 and max(tokens[1:]) <= 30 < tokens[0] <= 60  # the query only with its first reference


def test_a_cold_vga_pair_takes_few_calls_at_the_7bs_depth(untrained):
    parts, images = (as_deep_as_the_7b(untrained[1].tokenizer), *untrained[1:]), vga_images()
    engine, plain = QwenEngine(*parts, Settings()), PlainEngine(*parts, Settings())
    engine.answer([Pair(next(images), next(images))])  # the tables for this size are made once, on the host
    cold, answers = [Pair(next(images), next(images))], []
    ours, theirs = (
        count_calls(lambda each=each: answers.extend(each.answer(cold)), parts[0].device) for each in (engine, plain)
    )
    assert 28 + 32 <= ours["attention_calls"] <= 150 < theirs["attention_calls"]
    assert 1 <= ours["host_synchronisations"] <= 5 < theirs["host_synchronisations"]
    assert (answers[0].logits - answers[1].logits).abs().max() < 1e-3


def test_widened_products_agree_with_bfloat16():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(2048, 4500).bfloat16(), torch.randn(1, 20, 2048).bfloat16()
    with torch.inference_mode():
        with WideProducts():
            widened = layer(inputs)
        assert (widened != layer(inputs)).float().mean() < 0.01
        torch.testing.assert_close(widened, layer(inputs), atol=0.02, rtol=0.01)


def test_nan_logits_and_other_words_are_errors(tiny_qwen):
    judge = load_judge(tiny_qwen)
    for value, words in ((0.0, "hold only"), (float("nan"), "NaN")):
        judge.engine.model.lm_head.weight.data.fill_(value)
        (ruling,) = judge.decide([Pair(STREET, STREET)])
        assert ruling.outcome == Outcome.ERROR and words in ruling.reasoning


@pytest.mark.parametrize("where", ["model.visual.merger", "model.language_model.layers.0.mlp", "lm_head"])
def test_work_resumes_after_running_out_of_memory(tiny_qwen, where):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    judge, pairs = load_judge(tiny_qwen), [Pair(STREET, STREET), Pair(STREET, ROOM)]
    with judge.engine.model.get_submodule(where).register_forward_hook(exhausted):
        assert ["out of GPU memory" in ruling.reasoning for ruling in judge.decide(pairs)] == [True, True]
    assert [ruling.outcome for ruling in judge.decide(pairs)] == [Outcome.ACCEPT, Outcome.REJECT]


def test_the_prompt_on_qwens_real_tokenizer(data):
    folder = str(data / "qwen2.5-vl-files/7B")
    processor = AutoProcessor.from_pretrained(folder)
    parts = shrunken_model(processor.tokenizer, spread=0.2), processor, load_instructions("")
    judge = VlmJudge(*parts[:2], Settings(model=folder))
    assert (judge.true_ids, judge.false_ids) == ([830, 1866], [895, 3849])
    prompt = PlainEngine(*parts, Settings()).inputs(MIXED[0])["input_ids"][0].tolist()
    whole = processor.tokenizer.encode('<|im_start|>assistant\n{"is_same_place": true')
    assert [*prompt, 830][-len(whole) :] == whole
    assert largest_difference(parts, judge.engine, MIXED[1:3], 2) < 1e-3


def test_a_prompt_with_a_reserved_token_is_refused(tiny_qwen, tmp_path):
    (tmp_path / "prompt.txt").write_text("is_same_place <|image_pad|>")
    with pytest.raises(AuditError, match="reserves"):
        load_judge(tiny_qwen.changed(prompt_file=str(tmp_path / "prompt.txt")))


def test_pair_gives_one_verdict(tiny_qwen, images, capsys):
    assert run("pair", *images, "--json", *options(tiny_qwen)) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["outcome"], answer["reasoning"]) == ("accept", "both look alike") and tiny_qwen.model in answer[
        "judge"
    ]


def test_missing_weights_name_the_ways_out(images, tmp_path, capsys):
    assert run("pair", *images, "--model", tmp_path) == 2
    assert "judge `geometric`" in capsys.readouterr().err


def test_smolvlm_fails_the_self_test(images, capsys):
    assert run("pair", *images, "--model", "HuggingFaceTB/SmolVLM-256M-Instruct", "--max-reasoning-tokens", 20) == 2
    output = capsys.readouterr()
    assert "too weak for this task" in output.err and not output.out


def test_bench_labels_random_weights(untrained, tmp_path, capsys):
    untrained[0].config.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["text_config"]["vocab_size"] = 2000
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert run("bench", "--random-weights", tmp_path, "--repeats", 1, "--json") == 0
    results = json.loads(capsys.readouterr().out)
    assert results["random_weights"] and results["max_logit_difference"] < 1e-3
    assert min(results["speedup_cold"], results["speedup_stream"]) > 1
    assert results["attention_calls"] > 0 and results["host_synchronisations"] > 0


def test_a_checkpoint_that_was_saved_in_nf4_decides(tiny_qwen, tmp_path):
    pytest.importorskip("bitsandbytes")
    engine = load_judge(tiny_qwen.changed(precision="nf4")).engine
    engine.model.save_pretrained(tmp_path)
    engine.processor.save_pretrained(tmp_path)
    judge = load_judge(tiny_qwen.changed(model=str(tmp_path)))
    rulings = judge.decide([Pair(STREET, STREET_AGAIN), Pair(STREET, ROOM)])
    assert judge.engine.model.is_loaded_in_4bit and [each.outcome for each in rulings] == [
        Outcome.ACCEPT,
        Outcome.REJECT,
    ]

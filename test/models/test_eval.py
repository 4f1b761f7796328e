import shutil
import subprocess
import time

import pytest
from helpers import MOUNTAINS, ROOM, STREET, STREET_AGAIN, options, read_out, run
from mock_server import completion, honest
from transformers import SuperPointConfig, SuperPointForKeypointDetection, SuperPointImageProcessor

from vpr_audit_ros.retrieval.lone_pairs import LonePairs

GEOMETRIC = ("--judge", "geometric", "--baselines", "l2,pa,sift")


@pytest.fixture
def pairs(tmp_path):
    for name, picture in {"a": STREET, "b": STREET_AGAIN, "c": ROOM, "d": MOUNTAINS}.items():
        (tmp_path / f"{name}.jpg").write_bytes(picture.data)
    (tmp_path / "pairs.txt").write_text("a.jpg b.jpg 1\r\n\r\na.jpg c.jpg 0\r\nc.jpg d.jpg 0\r\nd.jpg b.jpg 0\r\n")
    return "eval", "--pairs", tmp_path / "pairs.txt", "--out", tmp_path / "out", "--baselines", "sift"


def test_a_folder_as_a_robot_would_see_it(loop_folder, tmp_path):
    folder = shutil.copytree(loop_folder.parent, tmp_path / "copy") / "images"
    (folder / "5a.jpg").write_bytes(STREET.data[:2000])
    assert (
        run(
            "eval",
            folder,
            "--out",
            tmp_path,
            "--ground-truth",
            folder.parent / "truth.csv",
            "--recent-keyframes=6",
            *GEOMETRIC,
        )
        == 0
    )
    results, rows = read_out(tmp_path)
    summary = results["summary"]
    assert (summary["frames"], summary["unusable_frames"], summary["revisits"], summary["false_forwarded"]) == (
        25,
        1,
        12,
        0,
    )
    assert summary["revisits_closed"] >= 9 and summary["candidates"] == len(rows) == sum(summary["outcomes"].values())
    assert summary["recall_at_1"] > 0.8
    assert set(results["baselines"]) == {"l2", "pa", "sift"} and results["baselines"]["sift"]["auc_pr"] > 0.9


def test_several_judges_give_one_table(pairs, tmp_path, tiny_qwen):
    SuperPointForKeypointDetection(SuperPointConfig(max_keypoints=200)).save_pretrained(tmp_path / "superpoint")
    SuperPointImageProcessor().save_pretrained(tmp_path / "superpoint")
    untrained = "--baselines", "sift,superpoint", "--superpoint-model", tmp_path / "superpoint"
    assert run(*pairs, "--judge", "geometric,vlm", *options(tiny_qwen), *untrained) == 0
    results, _ = read_out(tmp_path / "out")
    assert [each["judge"].split()[0] for each in results["comparison"]] == ["geometric", "vlm"]
    for each in results["comparison"]:
        assert [read_out(tmp_path / "out" / each["folder"])[0]["summary"][key] for key in ("tp", "fp", "tn", "fn")] == [
            1,
            0,
            3,
            0,
        ]
    assert set(results["baselines"]) == {"sift", "superpoint"}


def test_a_list_of_pairs_has_no_recall_at_1_and_no_revisits(pairs, tmp_path, capsys):
    assert run(*pairs, "--judge=geometric") == 0
    printed, page = capsys.readouterr().out, (tmp_path / "out/report.html").read_text()
    assert "Of 4 pairs, 1 were forwarded: 0 of the 3 false ones and 1 of the 1 true ones." in printed
    assert read_out(tmp_path / "out")[0]["summary"]["recall_at_1"] is None
    assert "recall_at_1" not in printed and "Recall@1" not in page


def test_unjudged_pairs_are_neither_right_nor_wrong(pairs, tmp_path, capsys):
    (tmp_path / "unjudged.csv").write_text("query,reference\na.jpg,b.jpg\nc.jpg,d.jpg\n")
    assert run(*pairs, "--judge=geometric", "--unjudged", tmp_path / "unjudged.csv") == 0
    assert [row["correct"] for row in read_out(tmp_path / "out")[1]] == ["", "false", "", "false"]
    assert "0 of the 0 true ones, and 1 unjudged" in capsys.readouterr().out
    assert run(*pairs, "--judge=geometric", "--unjudged", tmp_path / "pairs.txt") == 2
    assert "needs the header" in capsys.readouterr().err


def test_a_resumed_run_describes_no_lone_pair_again(pairs, tmp_path, monkeypatch):
    measured, measure = [], LonePairs._measure
    monkeypatch.setattr(LonePairs, "_measure", lambda *given: measured.append(given) or measure(*given))
    counts = [run(*pairs, "--judge=geometric") or len(measured) for _ in range(2)]
    assert counts[0] - (counts[1] - counts[0]) == 4  # the others are the self-test's


def test_invalid_replies_pass_only_under_the_papers_protocol_and_are_never_cached(pairs, tmp_path, server):
    for flags, forwarded, far in (([], 0, None), (["--paper-protocol"], 4, 1)):
        server.after_self_test(lambda _: completion("I cannot tell."))
        assert run(*pairs, *options(server.settings()), *flags) == 0
        summary = read_out(tmp_path / "out")[0]["summary"]
        assert (summary["forwarded"], summary["far"]) == (forwarded, far)
    server.reply = honest
    assert run(*pairs, *options(server.settings())) == 0 and read_out(tmp_path / "out")[0]["summary"]["forwarded"] == 1


def test_a_changed_prompt_or_image_is_audited_again(pairs, tmp_path, server):
    def audited(*flags):
        server.requests.clear()
        assert run(*pairs, *options(server.settings()), *flags) == 0
        return len(server.requests) - 4  # those of the self-test

    (tmp_path / "prompt.txt").write_text("Give is_same_place.")
    assert (audited(), audited(), audited("--prompt-file", tmp_path / "prompt.txt")) == (4, 0, 4)
    (tmp_path / "d.jpg").write_bytes(ROOM.data)
    assert audited() == 2


def test_killed_half_way_it_resumes_to_the_same_files(loop_folder, tmp_path, server):
    def command(out):
        return [
            "eval",
            str(loop_folder),
            "--out",
            str(tmp_path / out),
            "--recent-keyframes=6",
            *options(server.settings(server_requests=1)),
        ]

    assert run(*command("whole")) == 0
    total, server.requests = len(server.requests), []
    server.reply = lambda request: time.sleep(60 * (len(server.requests) == total // 2)) or honest(request)
    with subprocess.Popen(["vpr-audit", *command("resumed")]) as process:
        while len(server.requests) < total // 2 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    finished, server.requests, server.reply = server.requests[4:-1], [], honest
    assert run(*command("resumed")) == 0
    assert finished and len(server.requests) == total - len(finished)
    assert not any(request in finished for request in server.requests)
    for name in ("verdicts.csv", "results.json", "report.html"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "resumed" / name).read_bytes()

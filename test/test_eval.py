import json
import os
import shutil
import subprocess
import time

import pytest
from helpers import CAMERA, MOUNTAINS, ROOM, STREET, STREET_AGAIN, candidate, options, read_out, ref, run
from mock_server import completion, honest
from playwright.sync_api import sync_playwright
from rclpy.serialization import serialize_message
from transformers import SuperPointConfig, SuperPointForKeypointDetection, SuperPointImageProcessor

from vpr_audit_ros.evaluation.results import conclude, write_results
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.truth import PairTruth
from vpr_audit_ros.nodes.to_ros import candidate_message
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.bags import typestore
from vpr_audit_ros.types import GateState, Outcome

HOSTILE = "=HYPERLINK(1) </script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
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


def test_recorded_candidates_are_audited_again(tmp_path):
    kind = "vpr_audit_ros/msg/Candidate"
    with BagWriter(tmp_path / "bag") as bag:
        for time_ns, each in enumerate((candidate("a"), candidate("b", 51, images=(ROOM, STREET))), 1):
            message = candidate_message(each)
            assert message.query.image.data.tobytes() == each.query.image.data
            bag.write("/robot/candidates", time_ns, typestore(False).deserialize_cdr(serialize_message(message), kind))
        bag.camera_info("/camera_info", 3, CAMERA)
    assert run("eval", tmp_path / "bag", "--out", tmp_path, *GEOMETRIC) == 0
    assert [(row["query"], row["forwarded"]) for row in read_out(tmp_path)[1]] == [
        ("50000000000", "true"),
        ("51000000000", "false"),
    ]


def test_the_report_in_a_browser_at_10000_pairs(tmp_path):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser_path is None:
        assert not os.environ.get("CI")
        pytest.skip("no chromium on PATH")
    run_log = RunLog(Settings(), "<b>site</b>", 10_000)
    run_log.names[ref(0)] = "reference"
    for n in range(1, 10_001):
        run_log.add_keyframe(ref(n), f"=query{n}")
        row = run_log.add_candidate(candidate(str(n), n, 0))
        row.outcome, row.confidence, row.reasoning = (Outcome.REJECT, Outcome.ACCEPT)[n % 2], n % 2 * 0.9, HOSTILE
        row.state = GateState(n % 2)
    truth = PairTruth((f"=query{n}", "reference") for n in range(1, 9_999))
    write_results(tmp_path, run_log, *conclude(run_log, truth, list(run_log.names.values()), None))
    first = read_out(tmp_path)[1][0]
    assert (first["query"], first["reasoning"]) == ("'=query1", f"'{HOSTILE}")

    with sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=browser_path).new_page(), []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.set_default_timeout(15_000)
        page.goto((tmp_path / "report.html").as_uri())
        assert "5000 were forwarded: 1 of the 2 false" in page.inner_text("h1")
        top = page.locator("article").first
        assert top.get_attribute("data-group") == "false closure" and "=query9999" in top.inner_text()
        assert top.locator(".reasoning").inner_text() == HOSTILE and page.title() == "Loop-closure audit: <b>site</b>"
        page.wait_for_function("() => [...document.images].every(image => image.naturalWidth > 0)")
        page.select_option("#outcome", "reject")
        page.click("#next")
        assert page.inner_text("#position") == "51–100 of 5000" and page.locator("article").count() == 50
        assert not problems


def test_rtabmap_samples(data, tmp_path):
    folder = data / "rtabmap-samples"
    assert (
        run("eval", folder / "images", "--ground-truth", folder / "ground_truth.csv", "--out", tmp_path, *GEOMETRIC)
        == 0
    )
    summary = read_out(tmp_path)[0]["summary"]
    assert summary["revisits"] == 44 and summary["revisits_closed"] >= 40 and summary["false_forwarded"] == 0


def test_two_folders_and_two_sites(data, tmp_path):
    folder = data / "gardens-point-10"
    common = "--references", folder / "night", "--out", tmp_path, *GEOMETRIC
    assert run("eval", "--queries", folder / "day", "--ground-truth", folder / "ground_truth.csv", *common) == 0
    assert read_out(tmp_path)[0]["summary"]["revisits_closed"] >= 7
    assert run("eval", "--queries", data / "rtabmap-samples/images", *common) == 0
    assert read_out(tmp_path)[0]["summary"]["forwarded"] == 0


def test_real_depth_gives_good_poses_and_evo_agrees(data, tmp_path):
    from evo.core import metrics
    from evo.main_ape import ape
    from evo.tools.file_interface import read_tum_trajectory_file
    from gtsam import readG2o

    folder = data / "7scenes-redkitchen"
    files = {
        "depth-dir": "depth",
        "intrinsics": "camera-intrinsics.txt",
        "odometry": "odometry_tum.txt",
        "ground-truth": "groundtruth_tum.txt",
    }
    flags = [f"--{option}={folder / name}" for option, name in files.items()]
    assert (
        run("eval", folder / "rgb", *flags, "--radius=0.5", "--judge=geometric", "--baselines=none", "--out", tmp_path)
        == 0
    )
    summary = json.loads((tmp_path / "results.json").read_text())["summary"]
    assert summary["median_pose_error"]["metres"] < 0.05 and summary["median_pose_error"]["degrees"] < 3
    assert summary["trajectory_error"]["gated"] < summary["trajectory_error"]["odometry"]
    truth, gated = map(read_tum_trajectory_file, (folder / "groundtruth_tum.txt", tmp_path / "trajectory_gated.tum"))
    result = ape(*truth.sync_with(gated), metrics.PoseRelation.translation_part, align=True)
    assert result.stats["rmse"] == pytest.approx(summary["trajectory_error"]["gated"], abs=1e-5)
    edges, vertices = readG2o(str(tmp_path / "pose_graph.g2o"), True)
    assert edges.size() == vertices.size() - 1 + summary["forwarded"] and edges.error(vertices) < 6 * edges.size()

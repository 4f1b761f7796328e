"""The report, as a user meets it in a browser."""

import io
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import candidate, read_out, ref
from PIL import Image, ImageColor
from playwright.sync_api import expect, sync_playwright

from vpr_audit_ros.evaluation.report.fates import FATES
from vpr_audit_ros.evaluation.report.sentences import figure
from vpr_audit_ros.evaluation.results import conclude, write_results
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.trajectories import Maps
from vpr_audit_ros.evaluation.truth import PairTruth
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import COLUMNS, PATCHES, Code, GateEvent, GateState, Outcome, PatchMatches

HOSTILE = "=HYPERLINK(1) </script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
LAP = 10_000
TWIN, UNPOSED, FALSE_CLOSURE = LAP + 7001, LAP + 3001, LAP + 9999
BOTTOM_ROW = np.arange(PATCHES) >= PATCHES - COLUMNS
MATCHES = PatchMatches.of(np.where(np.arange(PATCHES) < 5, np.arange(PATCHES) + COLUMNS + 2, -1), BOTTOM_ROW)
expect.set_options(timeout=120_000)


def add(run_log, query, reference, code, **fields):
    proposed = candidate(f"#{query} é", query, reference, **fields)
    row = run_log.add_candidate(replace(proposed, evidence=replace(proposed.evidence, coherent=5, patches=MATCHES)))
    row.outcome, row.confidence = (Outcome.REJECT, 0.1) if code == Code.REJECTED else (Outcome.ACCEPT, 0.9)
    row.reasoning, row.forwarded = HOSTILE, code == Code.ACCEPTED
    run_log.add_event(GateEvent(proposed.id, GateState(row.forwarded), code, f"<i>reason</i> {query}"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Two laps of a circle, with a candidate for each frame of the second. Every other one is forwarded."""
    run_log, folder = RunLog(Settings(), "<b>site</b>", 2 * LAP), tmp_path_factory.mktemp("large")
    for n in range(2 * LAP):
        run_log.add_keyframe(ref(n), f"=frame{n}")
    odd_ones = {TWIN: (1500, Code.CONTRADICTS_ODOMETRY), UNPOSED: (8500, Code.REGISTRATION_FAILED)}
    odd_ones[FALSE_CLOSURE] = 5000, Code.ACCEPTED
    for n in range(LAP, 2 * LAP):
        add(run_log, n, *odd_ones.get(n, (n - LAP, (Code.REJECTED, Code.ACCEPTED)[n % 2])))
    truth = PairTruth((f"=frame{n + LAP}", f"=frame{n}") for n in range(LAP))
    results, _ = conclude(run_log, truth, list(run_log.names.values()), None)
    angles = np.arange(2 * LAP) * 2 * np.pi / LAP
    circle = 100 * np.stack([np.cos(angles), np.zeros(2 * LAP), np.sin(angles)], 1)
    maps = Maps(run_log.keyframes, dict.fromkeys(("odometry", "ungated", "gated"), circle), None, {}, {})
    write_results(folder, run_log, results, maps)
    return folder


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        assert not os.environ.get("CI")
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    page, problems = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    yield lambda folder, link="": page.goto((folder / "report.html").as_uri() + link) and page
    page.close()
    assert not problems


def marks_of(canvas, code):
    """The pixels that show a fate's own colour, as x and y."""
    pixels = np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"), int)
    return np.argwhere(np.abs(pixels - ImageColor.getrgb(FATES[code].colour)).max(2) < 12)[:, ::-1]


def click(canvas, point):
    canvas.click(position={"x": float(point[0]), "y": float(point[1])})


def expect_open(page, query, title):
    expect(page.locator("dialog[open] .names")).to_contain_text(f"Query: =frame{query}")
    expect(page.locator("#fate")).to_have_text(title)
    expect(page.locator("#facts")).to_contain_text(f"<i>reason</i> {query}")


def test_a_mark_of_the_picture_opens_its_pair_with_the_matches_drawn(large, visit):
    page = visit(large)
    canvas = page.locator("#evidence")
    twin, line = marks_of(canvas, Code.CONTRADICTS_ODOMETRY).mean(0), marks_of(canvas, Code.ACCEPTED)
    assert np.corrcoef(line.T)[0, 1] < -0.9 and twin[1] > line[np.abs(line[:, 0] - twin[0]) < 3, 1].max() + 50
    click(canvas, twin)
    expect_open(page, TWIN, "Blocked: odometry rules it out")
    assert page.inner_text("#facts .reasoning") == HOSTILE and page.title() == "Loop-closure audit: <b>site</b>"

    def patches_under(selector, side):
        image = page.locator("#views image").nth(side).bounding_box()
        assert image["width"] > 500
        boxes = (each.bounding_box() for each in page.locator(selector).all())
        return [
            int((box["y"] + box["height"] / 2 - image["y"]) / image["height"] * 16) * COLUMNS
            + int((box["x"] + box["width"] / 2 - image["x"]) / image["width"] * COLUMNS)
            for box in boxes
        ]

    assert patches_under(".match circle:nth-of-type(1)", 0) == [0, 1, 2, 3, 4]
    assert patches_under(".match circle:nth-of-type(2)", 1) == [23, 24, 25, 26, 27]
    assert patches_under(".ignored rect", 0) == np.flatnonzero(BOTTOM_ROW).tolist()

    link = page.url[page.url.index("#") :]
    page.goto("about:blank")
    expect_open(visit(large, link), TWIN, "Blocked: odometry rules it out")


def test_a_closure_on_the_map_opens_its_pair_by_its_dot_or_its_line(large, visit):
    page = visit(large)
    canvas = page.locator("#map")
    dot, ring = marks_of(canvas, Code.REGISTRATION_FAILED).mean(0), marks_of(canvas, Code.ACCEPTED)
    centre, radius = (ring.min(0) + ring.max(0)) / 2, np.ptp(ring[:, 0]) / 2

    def place(frame):
        return centre + radius * np.array([np.cos(2 * np.pi * frame / LAP), -np.sin(2 * np.pi * frame / LAP)])

    assert np.linalg.norm(dot - place(UNPOSED)) < 6
    click(canvas, 0.7 * place(TWIN) + 0.3 * place(1500))
    expect_open(page, TWIN, "Blocked: odometry rules it out")
    page.keyboard.press("Escape")
    page.click('#funnel [data-code="registration_failed"]')
    click(canvas, dot)
    expect_open(page, UNPOSED, "Blocked: no pose fits")


def test_the_funnel_counts_and_filters_the_list(large, visit):
    page = visit(large)
    assert "4998 were forwarded: 1 of the 3 false" in page.inner_text("h1")
    assert page.locator("#funnel b").all_inner_texts() == ["10000", "5000", "1", "1", "4998"]
    assert page.locator(".card").first.get_attribute("data-group") == "false closure"
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth > 0)")
    page.click('#funnel [data-code="rejected"]')
    page.click("#next")
    assert page.inner_text("#position") == "21–40 of 5000" and page.locator(".card").count() == 20
    assert not len(marks_of(page.locator("#evidence"), Code.ACCEPTED))
    page.locator(".card").first.click()
    expect_open(page, LAP + 40, "Blocked: the judge rejected it")
    page.keyboard.press("ArrowRight")
    expect_open(page, LAP + 42, "Blocked: the judge rejected it")
    page.click("#close")
    page.click('#funnel [data-code=""]')
    page.fill("#search", f"FRAME{TWIN}")
    assert page.inner_text("#position") == "1–1 of 1"


def test_zooming_parts_marks_that_overlap(large, visit):
    page = visit(large)
    canvas = page.locator("#evidence")
    for _ in range(2):
        line, box = marks_of(canvas, Code.ACCEPTED), canvas.bounding_box()
        x, y = line[np.abs(line[:, 0] - np.median(line[:, 0])) < 4].mean(0) + np.array([box["x"], box["y"]])
        page.mouse.move(x - 10, y - 10)
        page.mouse.down()
        page.mouse.move(x + 10, y + 10)
        page.mouse.up()
    line = marks_of(canvas, Code.ACCEPTED)
    assert (np.diff(np.unique(line[:, 0])) > 3).sum() >= 3
    click(canvas, line[len(line) // 2])
    expect(page.locator("dialog[open] #fate")).to_have_text("Forwarded")


def test_the_gates_figures_stand_apart_from_those_of_a_score_alone(large, visit):
    page = visit(large)
    assert ">0.999" in page.inner_text("#decisions .ours") and "4997 of 4998" in page.inner_text("#decisions .ours")
    assert "Recall" not in page.inner_text("#decisions") and "gate" not in page.inner_text("#rankings")
    assert [figure(share) for share in (0, 1e-4, 0.25, 1, None)] == ["0.000", "<0.001", "0.250", "1.000", "n/a"]


def test_with_no_ground_truth_no_odometry_and_a_broken_image(tmp_path, visit):
    run_log = RunLog(Settings(), "site", 2)
    write_results(tmp_path, run_log, *conclude(run_log, None, [], None))
    assert "Nothing was proposed" in visit(tmp_path).inner_text("body")
    run_log.add_keyframe(ref(50), "=frame50")
    add(run_log, 50, 1, Code.JUDGE_ERROR, images=(Picture(b"not an image"), Picture(b"")))
    write_results(tmp_path, run_log, *conclude(run_log, None, [], None))
    page = visit(tmp_path)
    assert page.locator("#map, #figures").count() == 0
    click(page.locator("#evidence"), marks_of(page.locator("#evidence"), Code.JUDGE_ERROR).mean(0))
    expect_open(page, 50, "Blocked: the audit failed")


def test_every_code_has_its_words():
    assert set(FATES) == set(Code)


def test_text_stays_text_in_the_spreadsheet(large):
    first = read_out(large)[1][0]
    assert (first["query"], first["reasoning"]) == (f"'=frame{LAP}", f"'{HOSTILE}")

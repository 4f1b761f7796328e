import os
import shutil

import pytest
from helpers import candidate, read_out, ref
from playwright.sync_api import sync_playwright

from vpr_audit_ros.evaluation.results import conclude, write_results
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.truth import PairTruth
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import GateState, Outcome

HOSTILE = "=HYPERLINK(1) </script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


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
        row.state, row.forwarded = GateState(n % 2), bool(n % 2)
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

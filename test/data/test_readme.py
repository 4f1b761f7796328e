import csv
import os
import re
import subprocess
import sys

from helpers import ROOT, copy_of_checkout


def test_the_snippet_closes_the_loop_from_a_pip_install(data, tmp_path):
    site, source = tmp_path / "site", copy_of_checkout(tmp_path / "source")
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source],
        check=True,
        env=environment,
    )
    installed, written = (
        {path.relative_to(root) for path in root.glob("vpr_audit_ros/**/*.*") if path.suffix not in (".pyc", ".msg")}
        for root in (site, ROOT)
    )
    assert installed == written

    folder = data / "rtabmap-samples"
    (tmp_path / "images").symlink_to((folder / "images").resolve())
    snippet = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert len(snippet.splitlines()) < 10
    output = subprocess.check_output([sys.executable, "-c", snippet], cwd=tmp_path, env=environment, text=True)
    closures = {tuple(re.findall(r"\d+\.jpg", line)) for line in output.splitlines()}
    with (folder / "ground_truth.csv").open() as file:
        true = {tuple(os.path.basename(cell) for cell in row) for row in csv.reader(file)}
    assert len(closures) >= 40 and closures <= true
    subprocess.run([site / "bin/vpr-audit", "--help"], check=True, env=environment, capture_output=True)

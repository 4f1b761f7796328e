"""`eval --paper-protocol` at Pitts250k's size, with descriptors and evidence cached. The data is synthetic.

./run exec python benchmarks/large_eval.py SCRATCH_DIR
"""

import argparse
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

from vpr_audit_ros.demo.building import Building
from vpr_audit_ros.images.codec import Picture, encode_jpeg, pair_digest
from vpr_audit_ros.retrieval.describers import DIMENSION, Describer
from vpr_audit_ros.retrieval.lone_pairs import LonePairs
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import PATCHES, Evidence, PatchMatches


def fill(folder: Path, queries: int, references: int) -> None:
    """VGA files, each with other bytes, and the cache that a finished run would have left."""
    settings, cache, rng = (
        Settings(judge="geometric", rerank=False),
        Cache(folder / "out/cache"),
        np.random.default_rng(0),
    )
    describer, lone_pairs, building = Describer(settings, cache), LonePairs(settings), Building()
    views = [encode_jpeg(cv2.resize(building.photograph(x, 16, np.pi)[0], (640, 480)), 75).data for x in range(3, 23)]

    def write(side: str, number: int, east: float, descriptor: np.ndarray) -> Picture:
        image = Picture(views[number % 20] + f"{side}{number}".encode())
        (folder / side / f"@{east:010.1f}@0@{number}@.jpg").write_bytes(image.data)
        cache.put(describer.descriptor_key(image), (descriptor / np.linalg.norm(descriptor)).astype(np.float16))
        return image

    for side in ("queries", "references"):
        (folder / side).mkdir()
    for number in range(references):
        descriptor = rng.standard_normal(DIMENSION)
        reference = write("references", number, 10.0 * number, descriptor)
        if number % (references // queries) == 0:
            right = rng.random() < 0.9
            query = write(
                "queries",
                number,
                10.0 * number + (5 if right else 500),
                descriptor + rng.normal(0, rng.uniform(0.5, 2), DIMENSION),
            )
            matched = int(rng.poisson(100 if right else 70))
            partners = np.where(rng.permutation(PATCHES) < matched, np.arange(PATCHES), -1)
            patches = PatchMatches.of(partners, np.zeros(PATCHES, bool))
            evidence = Evidence(pair_digest(query, reference), (matched - 80) / 3, matched, patches=patches)
            cache.put(lone_pairs.key(query, reference), evidence)


def time_report(file: Path, chromium: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        times = [time.perf_counter()]
        page.goto(file.absolute().as_uri())
        times.append(time.perf_counter())
        page.click('#funnel [data-code="accepted"]')
        times.append(time.perf_counter())
        page.click(".card")
        page.wait_for_selector("dialog[open]")
        loading, filtering, opening = np.diff([*times, time.perf_counter()])
        print(f"The report loads in {loading:.1f} s, filters in {filtering:.2f} s and opens a pair in {opening:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("--references", type=int, default=80_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
        fill(Path(name), arguments.queries, arguments.references)
        command = [
            "vpr-audit",
            "eval",
            "--queries=queries",
            "--references=references",
            "--out=out",
            "--judge=geometric",
        ]
        start = time.perf_counter()
        subprocess.run([*command, "--paper-protocol", "--baselines=l2,pa,sue"], cwd=name, check=True)
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        report = Path(name, "out/report.html").stat().st_size / 1e6
        print(f"{seconds:.0f} s, peak memory {peak:.1f} GB, report {report:.0f} MB")
        if chromium := shutil.which("chromium"):
            time_report(Path(name, "out/report.html"), chromium)

"""Query time, memory and agreement with exact search as the map grows. The keyframes are synthetic.

./run exec python benchmarks/map_size.py SCRATCH_DIR     (needs 17 GB of disk there for 100,000 keyframes)
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from vpr_audit_ros.demo.building import Building
from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.retrieval.describers import DIMENSION
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Features, Keyframe, KeyframeRef

QUERIES = 200


def descriptors(block: int) -> np.ndarray:
    """A thousand unit vectors along a slow random walk, so that neighbours are close and top-1 is hard."""
    rng = np.random.default_rng(block)
    walk = 5 * rng.standard_normal(DIMENSION) + np.cumsum(rng.standard_normal((1000, DIMENSION)), 0)
    return (walk / np.linalg.norm(walk, axis=1, keepdims=True)).astype(np.float32)


def exact_top(queries: np.ndarray, blocks: int) -> np.ndarray:
    return np.hstack([queries @ descriptors(block).T for block in range(blocks)]).argmax(1)


def main(scratch: Path, sizes: list[int]) -> None:
    building, rng = Building(), np.random.default_rng(0)
    images = [encode_jpeg(building.photograph(x, 16, np.pi)[0]) for x in range(23, 3, -1)]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        settings = Settings(map_path=folder)
        retriever = Retriever(settings)
        patches = [retriever.describer.describe(image).patches for image in images]
        for size in sizes:
            start, before = time.perf_counter(), len(retriever.store)
            for block in range(before // 1000, size // 1000):
                for row, descriptor in enumerate(descriptors(block), 1000 * block):
                    keyframe = Keyframe(KeyframeRef("map", row, row), images[row % 20])
                    retriever.add(keyframe, Features(descriptor, patches[row % 20]))
            adding = (time.perf_counter() - start) / (size - before)

            queries = np.stack([descriptors(block)[500] for block in rng.integers(size // 1000, size=QUERIES)])
            queries += rng.normal(0, 0.02, queries.shape)
            found, searches, wholes = [], [], []
            for number, query in enumerate(queries):
                start = time.perf_counter()
                nearest = retriever.search.nearest([query])[0]
                searches.append(time.perf_counter() - start)
                keyframe = Keyframe(KeyframeRef("query", number, 0), images[0])
                retriever.propose(retriever.locate(keyframe, Features(query, patches[0]), nearest, keep=False))
                wholes.append(time.perf_counter() - start)
                found.append(nearest[0])
            memory, disk = (
                psutil.Process().memory_info().rss,
                sum(file.stat().st_size for file in Path(folder).iterdir()),
            )
            print(
                f"{size} keyframes: search {np.median(searches) * 1000:.1f} ms, "
                f"with re-ranking {np.median(wholes) * 1000:.0f} ms, "
                f"insertion {adding * 1000:.1f} ms, memory {memory / 1e9:.2f} GB, disk {disk / 1e9:.1f} GB, "
                f"top-1 agreement {np.mean(found == exact_top(queries, size // 1000)):.1%}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    main(**vars(parser.parse_args()))

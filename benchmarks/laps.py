"""How a map grows when one route is driven again and again. The changes of light and crop are simulated.

./run exec python benchmarks/laps.py IMAGE_DIR [--laps 10] [--one-run]
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from vpr_audit_ros import LoopCloser
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.maps.info import describe_map, size_of_map
from vpr_audit_ros.sources.layouts.base import image_files


def on_another_lap(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Up to 20% darker or brighter, and up to 6% cut from each edge."""
    height, width = rgb.shape[:2]
    top, bottom, left, right = (rng.uniform(0, 0.06, 4) * (height, height, width, width)).astype(int)
    cropped = cv2.resize(rgb[top : height - bottom, left : width - right], (width, height))
    return (cropped * rng.uniform(0.8, 1.2)).clip(0, 255).astype(np.uint8)


def main(images: Path, laps: int, one_run: bool) -> None:
    frames, rng = [Picture.read(file).rgb() for file in image_files(images)], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        closer = LoopCloser(judge="geometric", map_path=folder)
        for lap in range(1, laps + 1):
            closed = sum(len(closer.add(on_another_lap(rgb, rng))) for rgb in frames)
            line = f"lap {lap}: {closed} closures of {len(frames)} frames"
            if not one_run or lap == laps:
                closer.close()
                line += (
                    f", {describe_map(Path(folder))['keyframes']} keyframes, {size_of_map(Path(folder)) / 1e6:.1f} MB"
                )
                closer = LoopCloser(judge="geometric", map_path=folder)
            print(line, flush=True)
        closer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--laps", type=int, default=10)
    parser.add_argument("--one-run", action="store_true", help="without a restart between the laps")
    main(**vars(parser.parse_args()))

"""The confidence scores that the paper compares the judge with. Distances are Euclidean, not squared."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import cv2
import numpy as np

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import Picture, decode, shrink
from vpr_audit_ros.models.loading import model_file, pretrained, quiet_transformers, version_of
from vpr_audit_ros.storage.cache import Cache

log = logging.getLogger(__name__)

NAMES = ("l2", "pa", "sue", "sift", "superpoint")
NEAREST = 10
Extractor = Callable[[Picture], tuple[np.ndarray, np.ndarray]]


def l2(distances: Sequence[float]) -> float:
    return -distances[0]


def pa(distances: Sequence[float]) -> float:
    if len(distances) < 2:
        return math.nan
    return -distances[0] / distances[1] if distances[1] else -1.0


def sue(distances: Sequence[float], positions: np.ndarray) -> float:
    """Minus the spread of the nearest references' positions."""
    weights = np.exp(-350 * (np.array(distances) - distances[0]))  # less the first, or they underflow
    deviations = np.minimum(np.abs(positions - np.average(positions, 0, weights)), 500)
    return -float(np.average(deviations**2, 0, weights).sum() / 2)


@lru_cache(maxsize=32)
def sift_features(image: Picture) -> tuple[np.ndarray, np.ndarray]:
    keypoints, descriptors = cv2.SIFT_create(2000).detectAndCompute(shrink(decode(image), 640)[..., ::-1].copy(), None)
    return np.array([keypoint.pt for keypoint in keypoints]), descriptors


def load_superpoint(name: str) -> Extractor:
    ways_out = "Set --superpoint-model to a folder that holds it, or leave superpoint out of --baselines."
    pretrained(model_file, name, ways_out, file="config.json")  # without weights, the slow imports are spared
    import torch
    from transformers import AutoImageProcessor, SuperPointForKeypointDetection

    quiet_transformers()
    model = pretrained(SuperPointForKeypointDetection.from_pretrained, name, ways_out).eval()
    processor = pretrained(AutoImageProcessor.from_pretrained, name, ways_out)

    @lru_cache(maxsize=32)
    @torch.inference_mode()
    def extract(image: Picture) -> tuple[np.ndarray, np.ndarray]:
        output = model(**processor(decode(image), return_tensors="pt"))
        (found,) = processor.post_process_keypoint_detection(output, [(480, 640)])
        return found["keypoints"].float().numpy(), found["descriptors"].numpy()

    return extract


def count_inliers(extract: Extractor, query: Picture, reference: Picture) -> int:
    """Matches that pass the ratio test and fit one homography."""
    (query_points, query_descriptors), (reference_points, reference_descriptors) = extract(query), extract(reference)
    if min(len(query_points), len(reference_points)) < 4:
        return 0
    pairs = cv2.BFMatcher().knnMatch(query_descriptors, reference_descriptors, k=2)
    kept = np.array([(best.queryIdx, best.trainIdx) for best, second in pairs if best.distance < 0.8 * second.distance])
    if len(kept) < 4:
        return 0
    _, inliers = cv2.findHomography(query_points[kept[:, 0]], reference_points[kept[:, 1]], cv2.RANSAC, 8.0)
    return 0 if inliers is None else int(inliers.sum())


class Baselines:
    def __init__(self, names: Sequence[str] | None, superpoint_model: str, cache: Cache) -> None:
        """With no names, all that can be had."""
        self.names, self._cache = NAMES if names is None else tuple(names), cache
        self._extractors: dict[str, tuple[Extractor, str]] = {}
        self.unavailable: dict[str, str] = {}
        if "sift" in self.names:
            self._extractors["sift"] = sift_features, cv2.__version__
        if "superpoint" in self.names:
            try:
                self._extractors["superpoint"] = load_superpoint(superpoint_model), version_of(superpoint_model)
            except AuditError:
                if names is not None:
                    raise
                self.unavailable["superpoint"] = f"its weights, {superpoint_model}, could not be loaded"
                log.warning("leaving the superpoint baseline out: %s", self.unavailable["superpoint"])

    def of_pair(self, query: Picture, reference: Picture) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, (extract, version) in self._extractors.items():
            try:
                key = (name, version, query.digest, reference.digest)
                scores[name] = self._cache(key, lambda extract=extract: count_inliers(extract, query, reference))  # type: ignore[misc]
            except ImageError:
                scores[name] = math.nan
        return scores

    def of_ranking(self, distances: Sequence[float], positions: Sequence[np.ndarray | None]) -> dict[str, float]:
        scores = {"l2": l2(distances), "pa": pa(distances)}
        if all(position is not None for position in positions):
            scores["sue"] = sue(distances, np.array(positions))
        return {name: score for name, score in scores.items() if name in self.names}

"""The metric pose between two keyframes with depth. It must explain the whole view, and not only one thing in it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import gtsam
import numpy as np

from vpr_audit_ros.errors import NoPose
from vpr_audit_ros.geometry.alignment import Fit, carried, depth_misfit, fit, grid_of, track
from vpr_audit_ros.geometry.consensus import likely_poses
from vpr_audit_ros.geometry.correspondences import by_patches, by_sift, hide_what_travels
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.geometry.scene import Scene, at, scene_of
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS, Keyframe

_MIN_INLIERS = 25
"""How many tracked corners must fit the pose."""
_SIFT_TOLERANCE = 6.0
"""The reprojection error allowed for a SIFT match under a rough pose, in pixels."""
_CORNER_TOLERANCE = 4.0
"""The same for a tracked corner under the refined pose."""
_MIN_INLIER_SHARE = 0.3
"""Of the corners that both cameras should see, this share must fit the pose."""
_CONVINCING_INLIER_SHARE = 0.6
"""With this share, no further initial guess is tried."""
_MAX_DEPTH_CONFLICT = 0.25
"""The largest share of the query's depth samples that may lie where the reference sees free space."""
_RELATIVE_DEPTH_TOLERANCE = 0.15
"""Two inverse depths agree if they differ by less than this share."""
_ABSOLUTE_DEPTH_TOLERANCE = 0.01
"""In 1/m, added to that, as the depth of a far point says little."""
_INDEPENDENT_POINTS = 3
"""The covariance counts only this many corners, as they all share the errors of depth and calibration."""
_CALIBRATION_ERROR = 0.04
"""A sigma, as a share of the motion. Errors of focal length and depth scale leave no trace in the residuals."""
_MIN_SIGMAS = np.repeat([math.radians(0.5), 0.02], 3)
"""The floor on a pose's uncertainty: radians about each axis, then metres along each."""
_MAX_TRANSLATION_SIGMA = 0.1
"""In metres, on top of the calibration's error. A less certain pose is refused."""
_DEPTH_MISFIT_RATIO = 0.65
"""The pose fitted to the depth maps replaces the images' if it cuts their misfit to under this share."""


@dataclass(frozen=True, eq=False)
class Registration:
    cameras: np.ndarray
    """The query's camera in the reference's."""
    covariance: np.ndarray
    """Rotation first."""
    agreeing: np.ndarray
    """The query's patches in which a corner was found where the pose puts it."""
    share: float
    """The inliers' share of the corners that both cameras should see."""
    reach: float
    """The distance between the cameras, divided by the inliers' median depth."""


def register(
    query: Keyframe,
    reference: Keyframe,
    ignored: np.ndarray,
    partners: np.ndarray | None = None,
    hints: Sequence[np.ndarray] = (),
) -> Registration:
    """Raises NoPose. `ignored` marks patches that show the robot.

    It starts from the rough poses in `hints`, then from the patch matches in `partners`, and last from SIFT's.
    """
    for role, keyframe in (("query", query), ("reference", reference)):
        if keyframe.depth is None:
            raise NoPose(f"the {role} has no depth: no aligned depth image or calibrated right image came with it")
    scenes = scene_of(query, "query"), scene_of(reference, "reference")
    ignored, stood_still = hide_what_travels(*scenes, ignored)
    guesses = hints, () if partners is None else _guesses(*scenes, ignored, partners), _guesses(*scenes, ignored, None)
    return _best_of(*scenes, [np.eye(4)] if stood_still else itertools.chain(*guesses), ignored)


def _best_of(query: Scene, reference: Scene, guesses: Iterable[np.ndarray], ignored: np.ndarray) -> Registration:
    """A poor fit does not end the search: on a repeating pattern, a pose that is one period off fits in part."""
    found, failures = [], []
    for guess in guesses:
        try:
            found.append(_refine(query, reference, guess, ignored))
        except NoPose as why:
            failures.append(why)
        if found and found[-1].share >= _CONVINCING_INLIER_SHARE:
            break
    if not found:
        raise failures[0] if failures else NoPose("too few features with depth match")
    return max(found, key=lambda each: each.share)


def _guesses(query: Scene, reference: Scene, ignored: np.ndarray, partners: np.ndarray | None) -> Iterator[np.ndarray]:
    """Up to two rough poses, as the best may follow a moving object. From SIFT if there are no `partners`."""
    seeds = by_sift(query, reference) if partners is None else by_patches(query, reference, partners)
    seeds = seeds.only(~ignored[at(query.patches, seeds.query)])
    tolerance = _SIFT_TOLERANCE if partners is None else math.sqrt(reference.grey.size / PATCHES)
    for pose, support in itertools.islice(likely_poses(query, reference, seeds, tolerance), 2):
        yield fit(query, reference, pose, support).reference_T_query


def _refine(query: Scene, reference: Scene, pose: np.ndarray, ignored: np.ndarray) -> Registration:
    for levels, least in ((2, _MIN_INLIERS // 2), (1, _MIN_INLIERS)):
        corners = query.corners[_visibility(query, reference, pose, query.corners, ignored) >= 0]
        found = track(query, reference, pose, corners, levels)
        _require(len(found.query), least)
        by_image = fit(query, reference, pose, found)
        pose = by_image.reference_T_query
    found = found.only(by_image.errors < _CORNER_TOLERANCE)
    _require(len(found.query), _MIN_INLIERS)
    if (share := len(found.query) / len(corners)) < _MIN_INLIER_SHARE:
        raise NoPose(f"only {share:.0%} of what both cameras should see fits one pose")

    samples = grid_of(query)
    samples = samples[(at(query.inverse_depth, samples) > 0) & ~ignored[at(query.patches, samples)]]
    if not len(samples):
        samples = found.query  # sparse depth, as from a lidar
    # A depth sensor can be better calibrated than its camera, so its pose is taken if that fits clearly better.
    by_depth = fit(query, reference, pose, found, samples).reference_T_query
    before, after = (depth_misfit(query, reference, each, samples) for each in (pose, by_depth))
    pose = by_depth if after < _DEPTH_MISFIT_RATIO * before else pose
    states = _visibility(query, reference, pose, samples, ignored)
    if (conflict := (states > 0).sum() / max((states >= 0).sum(), 1)) > _MAX_DEPTH_CONFLICT:
        raise NoPose(f"{conflict:.0%} of the depth contradicts the images; it may not be aligned with them")

    covariance = _covariance(pose, by_image)
    sigma = math.sqrt(np.linalg.eigvalsh(covariance[3:, 3:])[-1])
    if not sigma < _MAX_TRANSLATION_SIGMA + _CALIBRATION_ERROR * distance_of(pose):
        raise NoPose(f"the pose is uncertain by {sigma:.2f} m: what both cameras see is too small or too far away")
    agreeing = np.isin(np.arange(PATCHES), at(query.patches, found.query))
    if ignored.mean() > 0.5 and agreeing.reshape(ROWS, COLUMNS).any(0).mean() < 0.5:
        raise NoPose("most of the view stayed put, and what moved may be a passer-by")
    reach = distance_of(pose) * float(np.median(at(query.surface, found.query)))
    return Registration(pose, covariance, agreeing, share, reach)


def _visibility(
    query: Scene, reference: Scene, pose: np.ndarray, pixels: np.ndarray, ignored: np.ndarray
) -> np.ndarray:
    """For each pixel of the query: 0 if the reference sees its point too, -1 if it cannot, 1 if it sees through it."""
    there, inverse_depth = carried(query, reference, pose, pixels)
    measured = at(reference.surface, there)
    shown = reference.holds(there, 4) & ~ignored[at(query.patches, pixels)] & ~ignored[at(reference.patches, there)]
    gap = (inverse_depth - measured) / (_RELATIVE_DEPTH_TOLERANCE * measured + _ABSOLUTE_DEPTH_TOLERANCE)
    return np.where(shown & (measured > 0), (gap > 1) * 1 - (gap < -2), -1)


def _require(count: int, least: int) -> None:
    if count < least:
        raise NoPose(f"{count} corners fit one pose, and {_MIN_INLIERS} are needed")


def _covariance(pose: np.ndarray, by_image: Fit) -> np.ndarray:
    """The sum of image noise, the disagreement of depth with the images, calibration error and a floor."""
    noise = np.linalg.inv(_INDEPENDENT_POINTS * by_image.image_information + 1e-6 * np.eye(6))
    doubt = gtsam.Pose3.Logmap(gtsam.Pose3(between(pose, by_image.reference_T_query)))
    motion = np.repeat([angle_of(pose), distance_of(pose)], 3)
    return noise + np.outer(doubt, doubt) + np.diag((_CALIBRATION_ERROR * motion) ** 2 + _MIN_SIGMAS**2)

"""The plain values that pass between the stages. Stamps are nanoseconds; `a_T_b` is b's 4x4 pose in frame a."""

import math
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from functools import cached_property

import numpy as np

from vpr_audit_ros.images.codec import Picture, RawImage, keyframe_picture, pair_digest

SECOND = 10**9
TIME_JUMP = SECOND // 2
"""A stamp further back than this is a jump in time; one within it is a late message. All streams must agree on it."""
STAMP_ROUNDING = SECOND // 1000
"""A stamp that has been through a float loses its last digits."""
LAST_STAMP = (2**31 - 1) * SECOND
"""The latest that a ROS message can hold."""
ROWS, COLUMNS = 16, 21
"""An image is compared as a grid of so many patches, whatever its shape."""
PATCHES = ROWS * COLUMNS


class Outcome(IntEnum):
    ERROR = 0
    ACCEPT = 1
    REJECT = 2
    TIMEOUT = 3
    DROPPED = 4
    SKIPPED = 5


class GateState(IntEnum):
    BLOCKED = 0
    FORWARDED = 1
    HELD = 2
    EXPIRED = 3
    NO_VERDICT = 4


class Code(str, Enum):
    """Why a candidate met its fate. docs/guarantees.md explains each."""

    ACCEPTED = "accepted"
    CORROBORATED = "corroborated"
    DOUBTFUL = "doubtful"
    MOVES_MAP = "moves_map"
    UNCORROBORATED = "uncorroborated"
    UNSUPPORTED = "unsupported"
    AMBIGUOUS = "ambiguous"
    REJECTED = "rejected"
    HOPELESS = "hopeless"
    JUDGE_ERROR = "judge_error"
    TIMEOUT = "timeout"
    DROPPED = "dropped"
    NO_VERDICT = "no_verdict"
    QUERY_CLOSED = "query_closed"
    BAD_CANDIDATE = "bad_candidate"
    NO_IMAGE = "no_image"
    REGISTRATION_FAILED = "registration_failed"
    NO_ODOMETRY = "no_odometry"
    CONTRADICTS_ODOMETRY = "contradicts_odometry"
    GATE_ERROR = "gate_error"


@dataclass(frozen=True)
class Camera:
    """As in a CameraInfo, by rows. Only a stereo pair needs the last two, its R and P."""

    width: int
    height: int
    matrix: tuple[float, ...]
    distortion: tuple[float, ...] = ()
    distortion_model: str = "plumb_bob"
    rectification: tuple[float, ...] = ()
    projection: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Frame:
    """A camera's output, not yet decoded."""

    stamp: int
    image: RawImage | Picture
    frame_id: str = ""
    depth: RawImage | Picture | None = None
    camera: Camera | None = None
    base_T_camera: np.ndarray | None = None
    right: RawImage | Picture | None = None
    right_camera: Camera | None = None
    depth_scale: float = 0
    """As the setting of that name."""

    @cached_property
    def picture(self) -> Picture:
        """The image as its keyframe would hold it."""
        return keyframe_picture(self.image)


@dataclass(frozen=True)
class KeyframeRef:
    run: str
    id: int
    stamp: int

    @property
    def name(self) -> str:
        """Where its file's name is not known."""
        return f"{self.run}/{self.stamp}"


@dataclass(frozen=True, eq=False)
class Keyframe:
    ref: KeyframeRef
    image: Picture
    frame_id: str = ""
    depth: Picture | None = None
    camera: Camera | None = None
    base_T_camera: np.ndarray | None = None

    @property
    def is_posable(self) -> bool:
        """Whether it is known how its pixels lie to the robot's base."""
        return self.camera is not None and self.base_T_camera is not None and np.isfinite(self.base_T_camera).all()


@dataclass(frozen=True, eq=False)
class Features:
    descriptor: np.ndarray
    patches: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class PatchMatches:
    """See msg/PatchMatches.msg."""

    query: np.ndarray
    reference: np.ndarray
    ignored_in_query: np.ndarray
    ignored_in_reference: np.ndarray

    @classmethod
    def of(cls, partners: np.ndarray, ignored: np.ndarray) -> "PatchMatches":
        """Both have an entry for each of the query's patches. `partners` is -1 where there is no match."""
        matched = np.flatnonzero((partners >= 0) & ~ignored)
        lists = matched, partners[matched], np.flatnonzero(ignored), np.empty(0)
        return cls(*(each.astype(np.uint16) for each in lists))

    def swapped(self) -> "PatchMatches":
        return PatchMatches(self.reference, self.query, self.ignored_in_reference, self.ignored_in_query)


@dataclass(frozen=True)
class OtherPlace:
    """See msg/OtherPlace.msg."""

    keyframe: KeyframeRef
    doubt: float


@dataclass(frozen=True)
class Evidence:
    """See msg/Evidence.msg."""

    images_digest: str
    log_odds: float
    coherent: int = 0
    rivals: int = 0
    keyframes: int = 1
    chance: float = 0.0
    elsewhere: float = 0.0
    aligned: float = 0.0
    patches: PatchMatches | None = field(default=None, compare=False, repr=False)
    headroom: float = 0.0
    other_places: tuple[OtherPlace, ...] = ()
    no_pose: str = ""

    def without(self, ruled_out: Collection[OtherPlace]) -> "Evidence":
        """As it would be if the map lacked some of its other places."""
        if not ruled_out:
            return self
        kept = [place for place in self.other_places if place not in ruled_out]
        gone, left = (sum(place.doubt for place in places) for places in (ruled_out, kept))
        doubt_left, elsewhere = max(1 - gone, sys.float_info.epsilon), left and self.elsewhere * left / (left + gone)
        gain = min(-math.log(doubt_left), self.headroom)
        return replace(
            self,
            log_odds=self.log_odds + gain,
            headroom=self.headroom - gain,
            elsewhere=elsewhere and elsewhere / (elsewhere + 1 - self.elsewhere),
            other_places=tuple(replace(place, doubt=place.doubt / doubt_left) for place in kept),
        )

    @property
    def against_a_new_place(self) -> float:
        """The log odds if every other place of the map were ruled out."""
        return self.without(self.other_places).log_odds


@dataclass(frozen=True, eq=False)
class RelativePose:
    reference_T_query: np.ndarray
    covariance: np.ndarray
    """6x6, translation first, along the query's axes."""
    given: tuple[float, ...] = ()
    """The x y z qx qy qz qw that the user sent, as a matrix would not give them back digit for digit."""


@dataclass(frozen=True, eq=False)
class Bearing:
    """From one camera with no depth."""

    loose: RelativePose
    """The measured rotation, with both cameras at one spot. The covariance is long in the direction of the step."""
    ahead: np.ndarray | None = None
    """Which way along that line the query lies from the reference, in the query's base frame."""


@dataclass(frozen=True, eq=False)
class Match:
    """See msg/Match.msg."""

    query_stamp: int
    reference_stamp: int
    score: float = 0.0
    id: str = ""
    pose: RelativePose | None = None


@dataclass(frozen=True)
class Sighting:
    """Where the evidence alone puts a keyframe. It is never forwarded, but can confirm a held closure."""

    keyframe: KeyframeRef
    place: KeyframeRef | None = None
    log_odds: float = -math.inf

    @classmethod
    def of(cls, best: "Candidate", evidence: Evidence | None) -> "Sighting":
        """From a keyframe's best candidate."""
        return cls(best.query.ref, best.reference.ref, evidence.log_odds) if evidence else cls(best.query.ref)


@dataclass(frozen=True, eq=False)
class Candidate:
    id: str
    query: Keyframe
    reference: Keyframe
    score: float = 0.0
    rank: int = 1
    on_route: bool = False
    evidence: Evidence | None = None
    pose: RelativePose | None = None
    """From the user's front end, or from retrieval's own registration."""

    @property
    def own_evidence(self) -> Evidence | None:
        return self.evidence if self.is_measured_by(self.evidence) else None

    def is_measured_by(self, evidence: Evidence | None) -> bool:
        """False for evidence from other images, or with odds that no measurement gives."""
        if evidence is None or not math.isfinite(evidence.log_odds):
            return False
        return evidence.images_digest == pair_digest(self.query.image, self.reference.image)


@dataclass(frozen=True)
class Verdict:
    candidate_id: str
    query: KeyframeRef
    reference: KeyframeRef
    outcome: Outcome
    confidence: float = math.nan
    reasoning: str = ""
    judge: str = ""
    latency: float = 0.0
    independent: bool = False
    """Whether the judge saw the images alone, so that its accept adds to the evidence."""
    evidence: Evidence | None = None


@dataclass(frozen=True, eq=False)
class Closure:
    candidate_id: str
    query: KeyframeRef
    reference: KeyframeRef
    confidence: float = math.nan
    pose: RelativePose | None = None
    bearing: Bearing | None = None
    faces_alike: bool = False
    """With neither: an ordinary lens saw the same things twice, so the robot faced much the same way."""

    @property
    def constraint(self) -> RelativePose | None:
        return self.pose or (self.bearing.loose if self.bearing else None)


@dataclass(frozen=True)
class GateEvent:
    candidate_id: str
    state: GateState
    code: Code
    reason: str
    closure: Closure | None = None
    """Set when the state is FORWARDED."""


@dataclass(frozen=True, eq=False)
class OdometrySample:
    stamp: int
    odom_T_base: np.ndarray
    translation_variance: float = 0.0
    rotation_variance: float = 0.0
    frame_id: str = ""

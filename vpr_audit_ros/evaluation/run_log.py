"""What happened in one run, live or offline: the raw material of the results."""

import contextlib
import math
from dataclasses import dataclass, field

from vpr_audit_ros.evaluation.earlier_runs import EarlierRuns
from vpr_audit_ros.evaluation.kept_images import KeptImages
from vpr_audit_ros.evaluation.match_files import Frames
from vpr_audit_ros.gate.blocking import Blocked, blocking_on_faults
from vpr_audit_ros.gate.registration import metric_pose
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.odometry.uncertain import flaw_of
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.masks import read_mask
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import (
    Candidate,
    Closure,
    Code,
    Evidence,
    GateEvent,
    GateState,
    Keyframe,
    KeyframeRef,
    Outcome,
    RelativePose,
    Verdict,
)


@dataclass
class Row:
    query: KeyframeRef
    reference: KeyframeRef
    rank: int
    images: tuple[str, str]
    """Digests, by which the log keeps them."""
    evidence: Evidence | None = None
    pose: RelativePose | None = None
    """The closure's, or for a pair that was not forwarded, the one that it would have had."""
    loose_pose: RelativePose | None = None
    """Of a closure from one camera."""
    outcome: Outcome = Outcome.ERROR
    confidence: float = math.nan
    reasoning: str = "no verdict came"
    independent: bool = False
    """Whether the judge went by the images alone."""
    state: GateState = GateState.NO_VERDICT
    code: Code = Code.NO_VERDICT
    gate_reason: str = ""
    hold_reason: str = ""
    """Why it had to wait, if it did."""
    forwarded: bool = False
    """Whether a closure really came out."""
    correct: bool | None = None
    has_right_pose: bool = False
    """Whether the true pose lies in the 95% region that its closure states."""
    baselines: dict[str, float] = field(default_factory=dict)


class RunLog:
    def __init__(self, settings: Settings, title: str, frames: int, cache: Cache | None = None) -> None:
        self.settings, self.title, self.frames = settings, title, frames
        self.judge = ""
        self.names: dict[KeyframeRef, str] = {}
        self.keyframes: list[KeyframeRef] = []
        """Those that could be queries, in order."""
        self.frames_at: Frames | None = None
        """Given for matches, whose stamps need not be a keyframe's."""
        self.earlier = EarlierRuns()
        self._runs: set[str] = set()
        self.rows: dict[str, Row] = {}
        self.images = KeptImages(cache or Cache())
        self.is_pair_list = False
        """Whether the input is a list of pairs, and so has no frames, no order and no revisits."""
        self.notes: list[str] = []
        self.closures: list[Closure] = []
        self.interrupted = False
        self.real_time = False
        """If set, work that can wait is put off, so that it takes no CPU from the nodes."""
        self.closure_delays: list[float] = []
        """In real time: seconds from each closure's query frame to its publication."""
        self._unregistered: list[Row] = []
        self._mask = read_mask(settings.mask)
        self._store = KeyframeStore()
        self._stored: dict[KeyframeRef, int] = {}

    def name(self, keyframe: KeyframeRef) -> str:
        return self.own_name(keyframe) or self.earlier.name(keyframe)

    def own_name(self, keyframe: KeyframeRef) -> str | None:
        """None unless it is a frame of this input."""
        if keyframe not in self.names and self.frames_at and keyframe.run in self._runs:
            return self.frames_at.name_near(keyframe.stamp)
        return self.names.get(keyframe)

    def add_keyframe(self, keyframe: KeyframeRef, name: str) -> None:
        self.names[keyframe] = name
        self.keyframes.append(keyframe)
        self._runs.add(keyframe.run)

    def add_candidate(self, candidate: Candidate) -> Row:
        query, reference = candidate.query, candidate.reference
        images = self.images.keep(query.image), self.images.keep(reference.image)
        row = Row(query.ref, reference.ref, candidate.rank, images, candidate.own_evidence)
        if candidate.pose:
            row.pose = None if flaw_of(candidate.pose, self.settings) else candidate.pose
        elif self.settings.use_depth and self.settings.use_odom:  # to show the map without the gate
            if self.real_time:
                self._put_off(row, query, reference)
            else:
                self._register(row, query, reference)
        return self.rows.setdefault(candidate.id, row)

    def add_verdict(self, verdict: Verdict) -> None:
        row, self.judge = self.rows[verdict.candidate_id], verdict.judge
        row.outcome, row.confidence, row.reasoning = verdict.outcome, verdict.confidence, verdict.reasoning
        row.independent, row.evidence = verdict.independent, row.evidence or verdict.evidence

    def add_event(self, event: GateEvent) -> None:
        row = self.rows[event.candidate_id]
        row.state, row.code, row.gate_reason = event.state, event.code, event.reason
        if event.state == GateState.HELD:
            row.hold_reason = event.reason
        if event.closure:
            self.add_closure(event.closure)

    def add_closure(self, closure: Closure) -> None:
        row = self.rows[closure.candidate_id]
        row.forwarded, row.pose = True, closure.pose
        row.loose_pose = closure.bearing.loose if closure.bearing else None
        self.closures.append(closure)

    def catch_up(self) -> None:
        """Do the work that was put off."""
        while self._unregistered:
            if not (row := self._unregistered.pop()).forwarded:
                self._register(row, *(self._store.keyframe(self._stored[end]) for end in (row.query, row.reference)))

    def _put_off(self, row: Row, *ends: Keyframe) -> None:
        for keyframe in ends:
            if keyframe.ref not in self._stored:
                self._stored[keyframe.ref] = self._store.add(keyframe)
        self._unregistered.append(row)

    def _register(self, row: Row, query: Keyframe, reference: Keyframe) -> None:
        with contextlib.suppress(Blocked), blocking_on_faults():
            row.pose = metric_pose(query, reference, self._mask, row.evidence)

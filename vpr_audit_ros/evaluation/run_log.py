"""What happened in one run, live or offline: the raw material of the results."""

import contextlib
import io
import math
from dataclasses import dataclass, field

from PIL import Image

from vpr_audit_ros.cache import Cache
from vpr_audit_ros.database import open_database
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.gate.consistency import Blocked
from vpr_audit_ros.gate.registration import register
from vpr_audit_ros.images import Picture, keyframe_picture
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, Evidence, GateEvent, GateState, KeyframeRef, Outcome, RelativePose, Verdict


@dataclass
class Row:
    query: KeyframeRef
    reference: KeyframeRef
    rank: int
    images: tuple[str, str]
    """Digests, by which the record keeps thumbnails."""
    evidence: Evidence | None = None
    pose: RelativePose | None = None
    outcome: Outcome = Outcome.ERROR
    confidence: float = math.nan
    reasoning: str = "no verdict came"
    state: GateState = GateState.NO_VERDICT
    gate_reason: str = ""
    correct: bool | None = None
    baselines: dict[str, float] = field(default_factory=dict)

    @property
    def forwarded(self) -> bool:
        return self.state == GateState.FORWARDED


class RunLog:
    def __init__(self, settings: Settings, title: str, frames: int, cache: Cache | None = None) -> None:
        self.settings, self.title, self.frames = settings, title, frames
        self.judge = ""
        self.names: dict[KeyframeRef, str] = {}
        self.keyframes: list[KeyframeRef] = []
        """Those that could be queries, in order."""
        self.rows: dict[str, Row] = {}
        self.notes: list[str] = []
        self.interrupted = False
        self._cache = cache or Cache()
        self._thumbnail_side = 280 if frames <= 2000 else 128
        self._thumbnails = open_database(None, "CREATE TABLE thumbnails (digest TEXT PRIMARY KEY, jpeg BLOB)", {})

    def name(self, keyframe: KeyframeRef) -> str:
        """A keyframe from an earlier run of a stored map goes by its run and stamp."""
        return self.names.get(keyframe, f"{keyframe.run}/{keyframe.stamp}")

    def add_keyframe(self, keyframe: KeyframeRef, name: str) -> None:
        self.names[keyframe] = name
        self.keyframes.append(keyframe)

    def add_candidate(self, candidate: Candidate) -> Row:
        query, reference = candidate.query, candidate.reference
        row = Row(query.ref, reference.ref, candidate.rank, (self._keep(query.image), self._keep(reference.image)))
        row.evidence = candidate.evidence
        if self.settings.use_depth:  # for every candidate, to show the map without the gate
            with contextlib.suppress(Blocked):
                row.pose = register(query, reference)
        return self.rows.setdefault(candidate.id, row)

    def add_verdict(self, verdict: Verdict) -> None:
        row, self.judge = self.rows[verdict.candidate_id], verdict.judge
        row.outcome, row.confidence, row.reasoning = verdict.outcome, verdict.confidence, verdict.reasoning

    def add_event(self, event: GateEvent) -> None:
        row = self.rows[event.candidate_id]
        row.state, row.gate_reason = event.state, event.reason

    def thumbnail(self, digest: str) -> bytes | None:
        found = self._thumbnails.execute("SELECT jpeg FROM thumbnails WHERE digest = ?", (digest,)).fetchone()
        return found and found[0]

    def _keep(self, image: Picture) -> str:
        if self.thumbnail(image.digest) is None:
            jpeg = self._cache(("thumbnail", self._thumbnail_side, image.digest), lambda: self._shrink(image))
            with self._thumbnails as db:
                db.execute("INSERT INTO thumbnails VALUES (?, ?)", (image.digest, jpeg))
        return image.digest

    def _shrink(self, image: Picture) -> bytes:
        buffer = io.BytesIO()
        with contextlib.suppress(ImageError, OSError):  # the verdict says what is wrong with it
            opened = Image.open(io.BytesIO(keyframe_picture(image).data))
            opened.thumbnail((self._thumbnail_side,) * 2, Image.Resampling.BILINEAR, reducing_gap=1.0)
            opened.save(buffer, "JPEG", quality=55, optimize=True)
        return buffer.getvalue()

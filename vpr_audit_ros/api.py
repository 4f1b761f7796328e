"""The Python API: retrieval, the auditor and the gate in one object, with no ROS and no clock."""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from vpr_audit_ros.audit.auditor import Auditor, verdict_of
from vpr_audit_ros.audit.judges.base import Judge, Ruling
from vpr_audit_ros.audit.judges.registry import load_judge
from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.gate.gate import Gate
from vpr_audit_ros.images.codec import decode, keyframe_picture, size_of
from vpr_audit_ros.retrieval.stage import Retrieval
from vpr_audit_ros.settings import Settings, read_config
from vpr_audit_ros.sources.from_python import (
    ImageLike,
    as_camera,
    as_depth,
    as_image,
    as_pose,
    as_relative_pose,
    as_stamp,
    as_stereo_pair,
)
from vpr_audit_ros.sources.masks import read_mask
from vpr_audit_ros.sources.mounting import given_mounting
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.storage.text_files import read_text
from vpr_audit_ros.types import (
    SECOND,
    Camera,
    Candidate,
    Closure,
    Frame,
    GateEvent,
    Keyframe,
    KeyframeRef,
    Match,
    OdometrySample,
    Sighting,
    Verdict,
)

_QUICKEST_CAMERA = SECOND // 10_000


class LoopCloser:
    """Give it each frame, and it returns the loop closures that are safe to add. Use it from one thread at a time.

    Any setting can be given by keyword, over those in the YAML file `config`. `judge` may also be a Judge or its class.
    `on_verdict` and `on_event` hear what the judge and the gate made of every candidate. `cache` is a folder that
    remembers features and verdicts.
    """

    def __init__(
        self,
        *,
        config: str | os.PathLike | None = None,
        cache: str | os.PathLike | Cache | None = None,
        on_verdict: Callable[[Verdict], object] = lambda _: None,
        on_event: Callable[[GateEvent], object] = lambda _: None,
        **settings: Any,
    ) -> None:
        self.settings, own_judge = _read_settings(config, settings)
        self._chosen = self.settings.model_fields_set
        self._cache = cache if isinstance(cache, Cache) else Cache(Path(cache) if cache else None)
        self._on_verdict, self._on_event = on_verdict, on_event
        self.auditor = Auditor(load_judge(self.settings, own_judge), self.settings, self._cache)
        self._retrieval = None
        if self.settings.recognizer != "candidates":
            mission = Mission() if self.settings.map_path and not self.settings.map_read_only else _CountedRuns()
            self._retrieval = Retrieval(self.settings, mission, self._cache)
        self._asked_ahead: dict[Candidate, Ruling] = {}
        self._stamp, self._frames, self._closed = 0, 0, False

    def __enter__(self) -> "LoopCloser":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(
        self,
        image: ImageLike,
        stamp: int | None = None,
        *,
        depth: ImageLike | None = None,
        right: ImageLike | None = None,
        camera: Camera | Any = None,
        right_camera: Camera | Any = None,
        baseline: float | None = None,
        odometry: Any = None,
    ) -> list[Closure]:
        """The closures that this frame allows, which may include one that was held until now.

        `stamp` is in nanoseconds, and by default a second after the last. An ImageError costs only this frame.
        """
        retrieval = self.retrieval
        if depth is not None and right is not None:
            raise AuditError("give either depth= or right=, not both")
        has_depth = depth is not None or right is not None
        if has_depth and camera is None:
            raise AuditError("depth or right needs camera= beside it: a Camera, or the 3x3 camera matrix")
        with _naming(image):
            frame = Frame(self._next_stamp(stamp), as_image(image), "camera")
            if camera is not None:
                lens = as_camera(camera, size_of(frame.image))
                frame = replace(frame, camera=lens, base_T_camera=given_mounting(self.settings))
            if depth is not None:
                frame = replace(frame, depth=as_depth(depth), depth_scale=self.settings.depth_scale)
            elif right is not None:
                lens, right_lens = as_stereo_pair(lens, right_camera, baseline)
                frame = replace(frame, right=as_image(right), camera=lens, right_camera=right_lens)
            samples = [] if odometry is None else [OdometrySample(frame.stamp, as_pose(odometry))]
            self._adopt(use_depth=has_depth, use_odom=odometry is not None)
            if not self.settings.use_depth:
                frame = replace(frame, depth=None, right=None)
            self.add_odometry(samples)
            return [closure for each in retrieval.selector.in_order(frame) for closure in self._process(each, frame)]

    def propose(
        self,
        query_stamp: int,
        reference_stamp: int,
        score: float = 0.0,
        *,
        id: str = "",
        pose: Any = None,
        covariance: Any = None,
    ) -> list[Closure]:
        """With recognizer="matches": audit your own recognizer's pair of frames, both of which have been added.

        A closure that has to wait comes from a later add() or propose(), with your `id` as its candidate_id.
        """
        if self.settings.recognizer != "matches":
            raise AuditError('propose() needs LoopCloser(recognizer="matches")')
        matches, stamps = self.retrieval.matches, (as_stamp(query_stamp), as_stamp(reference_stamp))
        if unknown := [stamp for stamp in stamps if not matches.knows(stamp)]:
            raise AuditError(f"no usable frame within match_tolerance of the stamp {unknown[0]} has been added")
        return self.audit([matches.candidate(Match(*stamps, score, str(id), as_relative_pose(pose, covariance)))])

    @property
    def dispute(self) -> str:
        """A message while a run of strong closures contradicts odometry, and the data cannot say which is right."""
        return self._gate.consistency.dispute if self._has_gate() and self._gate.consistency else ""

    def trust_closures(self) -> bool:
        """Settle the dispute against the odometry. False if there is none."""
        return bool(self.dispute and self._gate.consistency and self._gate.consistency.trust_closures())

    def close(self) -> None:
        """End every hold, and close the map's files."""
        if self._closed:
            return
        self._closed = True
        with contextlib.ExitStack() as files:
            if self._retrieval is not None:
                files.callback(self._retrieval.close)
            if self._has_gate():
                files.callback(self._gate.close)
                self._announce(self._gate.flush())

    # The steps of add(), which evaluation takes one by one.

    @property
    def retrieval(self) -> Retrieval:
        if self._closed:
            raise AuditError("this LoopCloser is closed")
        if self._retrieval is None:
            raise AuditError('frames need the recognizer "builtin" or "matches", and this one is "candidates"')
        return self._retrieval

    def add_odometry(self, samples: Iterable[OdometrySample]) -> None:
        for sample in samples:
            self._gate.add_odometry(sample)

    def ask_ahead(self, candidates: Sequence[Candidate]) -> None:
        """Put candidates that audit() is about to get to the judge together, if it takes several at once."""
        judge, measured = self.auditor.judge, {each: self.auditor.measure(each) for each in candidates}
        asked = [each for each in candidates if not self.auditor.skip(measured[each])]
        wanted = [measured[each] for each in asked]
        batches = [wanted[start : start + judge.batch_size] for start in range(0, len(wanted), judge.batch_size)]
        with ThreadPoolExecutor(judge.concurrency) as pool:
            rulings = (pool.map if judge.concurrency > 1 else map)(self._rule, batches)
            self._asked_ahead = dict(zip(asked, itertools.chain.from_iterable(rulings), strict=True))

    def audit(self, candidates: Iterable[Candidate], sightings: Iterable[Sighting] = ()) -> list[Closure]:
        """Each candidate through the auditor and the gate."""
        verdicts, events = [], []
        for sighting in sightings:
            self._gate.add_sighting(sighting)
            events += self._step_gate()
        for given in candidates:
            candidate = self.auditor.measure(given)
            ruling = self.auditor.skip(candidate) or self._asked_ahead.get(given) or self._rule([candidate])[0]
            verdicts.append(verdict_of(candidate, ruling, self.auditor.judge))
            self._gate.add_candidate(candidate)
            self._gate.add_decision(verdicts[-1])
            events += self._step_gate()
        for verdict in verdicts:
            self._on_verdict(verdict)
        return self._announce(events)

    def _process(self, frame: Frame, given: Frame) -> list[Closure]:
        try:
            found = self.retrieval.process(frame)
        except ImageError:
            if frame is given:
                raise
            return []  # it was held back from an earlier call, and must not cost this one its frame
        return self.audit(found.candidates, found.sightings)

    def _step_gate(self) -> list[GateEvent]:
        events = self._gate.step(wait=False)
        for closure in (event.closure for event in events if event.closure):
            self.auditor.hear_closure(closure.query)
            if self._retrieval is not None:
                with contextlib.suppress(sqlite3.Error):  # a full disk must not cost the caller the closure
                    self._retrieval.hear_closure(closure)
        return events

    def _rule(self, candidates: Sequence[Candidate]) -> list[Ruling]:
        return self.auditor.audit_whole(candidates)

    def _announce(self, events: list[GateEvent]) -> list[Closure]:
        for event in events:
            self._on_event(event)
        return [event.closure for event in events if event.closure]

    @cached_property
    def _gate(self) -> Gate:
        """Made late, as the first frames say whether there is depth and odometry."""
        return Gate(self.settings, clock=lambda: 0.0)

    def _has_gate(self) -> bool:
        return "_gate" in vars(self)

    def _adopt(self, **given: bool) -> None:
        """Depth and odometry that come are used, unless their settings were turned off."""
        for name, present in given.items():
            if present and name not in self._chosen and not getattr(self.settings, name):
                if self._has_gate():
                    raise AuditError(f"the first frames came without this input, so say LoopCloser({name}=True)")
                self.settings = self.settings.changed(**{name: True})

    def _next_stamp(self, given: int | None) -> int:
        stamp = self._stamp + SECOND if given is None else as_stamp(given)
        # Stamps in another unit would leave one keyframe, and so no closure and no sign of why.
        if self._frames == 1 and 0 < stamp - self._stamp < _QUICKEST_CAMERA:
            raise AuditError(f"the first two stamps are {stamp - self._stamp} apart; stamps are in nanoseconds")
        self._stamp, self._frames = stamp, self._frames + 1
        return stamp


def audit_pair(
    query: ImageLike, reference: ImageLike, *, config: str | os.PathLike | None = None, **settings: Any
) -> Verdict:
    """One verdict on two images. The judge stays loaded for the next call with the same settings."""
    keyframes = []
    for index, image in enumerate((query, reference)):
        with _naming(image):
            decode(picture := keyframe_picture(as_image(image)))
        keyframes.append(Keyframe(KeyframeRef("pair", index, index), picture))
    parsed, own_judge = _read_settings(config, settings | {"corroborate": False})  # no gate follows
    if own_judge:
        auditor = Auditor(load_judge(parsed, own_judge), parsed)
    else:
        files = parsed.prompt_file and read_text(Path(parsed.prompt_file)), read_mask(parsed.mask).tobytes()
        auditor = _kept_auditor(parsed, files)
    candidate = auditor.measure(Candidate("pair", keyframes[0], keyframes[1]))
    (ruling,) = auditor.audit([candidate])
    if doubt := auditor.self_test.doubt:  # no later frame will come to test it on
        _kept_auditor.cache_clear()
        raise auditor.self_test.refusal(doubt)
    return verdict_of(candidate, ruling.finish(), auditor.judge)


@lru_cache(maxsize=1)
def _kept_auditor(settings: Settings, _files: tuple) -> Auditor:
    return Auditor(load_judge(settings), settings)


class _CountedRuns(Mission):
    """Where they are not stored, runs are numbered, so that the same input gives the same output."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count(1)

    def name_run(self) -> str:
        return f"run{next(self._numbers)}"


def _read_settings(config: str | os.PathLike | None, given: dict[str, Any]) -> tuple[Settings, Any]:
    """The settings, and the judge if that was given as an object or a class."""
    values = (read_config(Path(config)) if config else {}) | given
    judge = values.get("judge")
    if not isinstance(judge, Judge | type):
        return Settings.parse(values), None
    kind = judge if isinstance(judge, type) else type(judge)
    return Settings.parse(values | {"judge": f"{kind.__module__}:{kind.__name__}"}), judge


@contextlib.contextmanager
def _naming(image: ImageLike) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        if isinstance(image, str | os.PathLike) and str(image) not in str(error):
            raise ImageError(f"{image}: {error}") from None
        raise

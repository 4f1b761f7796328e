"""`vpr-audit doctor`: whether this machine, this judge and these topics will work, and at what pace."""

import importlib.metadata
import itertools
import os
import platform
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from statistics import median

import psutil

from vpr_audit_ros.audit import scenes
from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.judges.base import Pair, ask
from vpr_audit_ros.audit.judges.prompt import printable
from vpr_audit_ros.audit.judges.registry import load_judge
from vpr_audit_ros.bringup.topics import INPUT_TOPICS
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import Picture, decode_usable, keyframe_picture
from vpr_audit_ros.models.devices import choose_device
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Keyframe, KeyframeRef, Outcome

_DECISIONS = 3
"""How many of the judge's decisions are timed."""
_ENOUGH_SECONDS = 10.0
"""The timing stops early after so long."""
_MAP_SIZE = 42
"""With so many keyframes in the map, the short list is nearly full."""
_KEYFRAMES = 5
"""How many keyframes are timed."""


class Doctor:
    def __init__(self, arguments: Namespace, settings: Settings) -> None:
        self._arguments, self._settings = arguments, settings
        self._frames = [keyframe_picture(Picture.read(path)) for path in arguments.images]
        for frame in self._frames:
            decode_usable(frame)
        self._seconds: dict[str, float] = {}
        """What a keyframe costs each stage."""
        self._failed: list[str] = []

    def examine(self) -> None:
        """Every part is checked, even after one has failed."""
        parts: list[Callable[[], Iterator[str]]] = [self.machine, self.topics, self.retrieval, self.judge, self.pace]
        for part in parts:
            try:
                for finding in part():
                    _say("ok", part.__name__, finding)
            except AuditError as error:
                self._failed.append(part.__name__)
                _say("FAIL", part.__name__, str(error))
        if self._failed:
            raise AuditError(f"these need attention: {', '.join(self._failed)}")

    def machine(self) -> Iterator[str]:
        cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().available / 1e9
        ros = os.environ.get("ROS_DISTRO", "none")
        yield f"{platform.machine()}, {cores} cores, {memory:.0f} GB free; ROS distribution: {ros}"
        packages = (f"{name} {importlib.metadata.version(name)}" for name in ("torch", "transformers", "numpy"))
        yield ", ".join([f"Python {platform.python_version()}", *packages])
        device = choose_device(self._settings.device)
        if device.has_problem:
            raise AuditError(f"the models would run on the CPU: {device.why}")
        yield f"the device is {device.name}: {device.why}"

    def topics(self) -> Iterator[str]:
        given = {name: getattr(self._arguments, f"{name}_topic") for name in INPUT_TOPICS}
        if not any(given.values()):
            _say("--", "topics", "not checked; give --image-topic, and any others as you would to the launch file")
            return
        try:
            from vpr_audit_ros.nodes.doctor_node import listen
        except ImportError as error:
            raise AuditError(f"checking topics needs ROS 2 and the built package ({error})") from None
        heard = listen({name: topic for name, topic in given.items() if topic}, self._settings)
        self._frames += heard.pictures
        yield from heard.findings
        if heard.problems:
            raise AuditError("\n".join(heard.problems))

    def retrieval(self) -> Iterator[str]:
        if self._settings.recognizer == "candidates":
            return
        retriever = Retriever(self._settings.changed(map_path="", map_read_only=False, recent_keyframes=0))
        images, times = scenes.vga_images(), []
        first = next(images)
        features = retriever.describer.describe(first)
        for number in range(_MAP_SIZE):  # as many runs, or they would count as one place
            retriever.add(Keyframe(KeyframeRef(f"run{number}", 0, SECOND), first), features)
        for number, image in enumerate(itertools.islice(images, _KEYFRAMES)):
            start = time.perf_counter()
            retriever.propose(retriever.locate(Keyframe(KeyframeRef("now", number, (number + 2) * SECOND), image)))
            times.append(time.perf_counter() - start)
        self._seconds["retrieval"] = median(times)
        yield f"a VGA keyframe without depth takes {_duration(median(times))} in a small map"

    def judge(self) -> Iterator[str]:
        judge = load_judge(self._settings)
        yield f"loaded {judge.name}"
        test = Auditor(judge, self._settings).self_test
        on_drawings = not test.doubt
        test.try_frames(self._frames)
        if test.doubt:
            raise test.refusal(
                test.doubt + "\nGive doctor images from your camera, or --image-topic." * (not self._frames)
            )
        yield f"it passed the self-test, on {'drawings' if on_drawings else 'your frames'}"
        if not judge.costly:
            return
        images = scenes.vga_images()
        decisions: list[float] = []
        wholes: list[float] = []
        while len(decisions) < _DECISIONS and sum(wholes) < _ENOUGH_SECONDS:
            pair, start = Pair(next(images), next(images)), time.perf_counter()
            (ruling,) = ask(judge, [pair])
            decisions.append(time.perf_counter() - start)
            if ruling.outcome not in (Outcome.ACCEPT, Outcome.REJECT) and not ruling.invalid_reply:
                raise AuditError(f"it gave no decision on two VGA images: {ruling.reasoning}")
            is_early = ruling.rest is not None
            ruling.finish()
            wholes.append(time.perf_counter() - start)
        # A server finishes each reply before it takes the next. In process, reasoning yields to decisions.
        self._seconds["the judge"] = median(decisions if self._settings.judge == "vlm" else wholes)
        when = (
            f"at the verdict's token, and the reasoning after {_duration(median(wholes))}"
            if is_early
            else "with the whole reply"
        )
        yield f"on two new VGA images, the decision comes after {_duration(median(decisions))}, {when}"
        if median(decisions) > self._settings.deadline:
            raise AuditError(f"that is past the `deadline` of {self._settings.deadline:g} s, so nothing would close")

    def pace(self) -> Iterator[str]:
        if (self._failed and not {"machine", "topics"} >= set(self._failed)) or not self._seconds:
            return
        slowest = max(self._seconds, key=self._seconds.__getitem__)
        rate = 1 / self._seconds[slowest]
        yield f"about {rate:.2g} keyframes a second, limited by {slowest}, if each keyframe needs one decision"
        if rate * self._settings.keyframe_interval < 1:
            skipped = "frames are skipped" if slowest == "retrieval" else "only the best candidates are judged"
            yield f"keyframe_interval allows more; beyond that rate, {skipped}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"


def _say(state: str, part: str, text: str) -> None:
    print(f"{state:<5}{part:<10}", f"\n{' ' * 16}".join(map(printable, text.splitlines())), flush=True)

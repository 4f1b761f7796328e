import csv
import io
import json
import shutil
import struct
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from vpr_audit_ros.audit import scenes
from vpr_audit_ros.audit.judges.base import Judge, Ruling
from vpr_audit_ros.cli.main import main
from vpr_audit_ros.demo.building import FOCAL, HEIGHT, WIDTH, Building
from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of, pose_from_numbers
from vpr_audit_ros.images.codec import Picture, decode, encode_depth, encode_jpeg, pair_digest
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.types import SECOND, Camera, Candidate, Evidence, Keyframe, KeyframeRef, Outcome

ROOT = Path(__file__).parents[1]
STREET, ROOM, MOUNTAINS = (scenes.photograph(draw(), seed=5) for draw in (scenes.street, scenes.room, scenes.mountains))
STREET_AGAIN = scenes.photograph(scenes.street(), crop=0.02, gain=1.05, seed=6)
CAMERA = Camera(WIDTH, HEIGHT, (FOCAL, 0, (WIDTH - 1) / 2, 0, FOCAL, (HEIGHT - 1) / 2, 0, 0, 1))
MOUNTING = pose_from_numbers([0.3, 0.1, 1.1, -0.5, 0.5, -0.5, 0.5])
building = cache(Building)


def ref(number, run="run"):
    return KeyframeRef(run, number, number * SECOND)


def candidate(name, query=50, reference=1, images=(STREET_AGAIN, STREET), log_odds=10.0, **fields):
    """With evidence that leaves no doubt, unless `log_odds` says otherwise or is None."""
    fields.setdefault("evidence", None if log_odds is None else Evidence(pair_digest(*images), log_odds))
    return Candidate(name, Keyframe(ref(query), images[0]), Keyframe(ref(reference), images[1]), **fields)


def view(x, y, heading, evening=False):
    """The base's pose, and what its camera sees."""
    pose = planar_pose(x, y, heading)
    return pose, *building().photograph(*(pose @ MOUNTING)[:2, 3], heading, evening)


def rgbd_keyframe(number, x, y, heading, evening=False):
    _, rgb, depth = view(x, y, heading, evening)
    return Keyframe(ref(number), encode_jpeg(rgb), "camera", encode_depth(depth), CAMERA, MOUNTING)


@cache
def drive():
    places = [(x, 16, np.pi) for x in np.arange(23, 3, -2.5)] + [(0, y, -np.pi / 2) for y in np.arange(14, 4, -2.5)]
    return [view(*place) for place in places] + [view(x - 0.15, y + 0.1, h + 0.05, True) for x, y, h in places]


def same_colours(a, b):
    small = [cv2.resize(decode(image), (8, 6), interpolation=cv2.INTER_AREA).ravel() for image in (a, b)]
    return bool(np.corrcoef(small)[0, 1] > 0.9)


class ColourJudge(Judge):
    """Passes the self-test at once. `before` may stall or raise."""

    name = "colours"

    def __init__(self):
        self.before = lambda pairs: None
        self.rest = lambda: None

    def decide(self, pairs):
        self.before(pairs)
        outcomes = [Outcome.ACCEPT if same_colours(pair.query, pair.reference) else Outcome.REJECT for pair in pairs]
        return [Ruling(outcome, float(outcome == Outcome.ACCEPT), "by colour", self.rest()) for outcome in outcomes]


def run(*arguments):
    return main([str(argument) for argument in arguments])


def options(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.model_dump(exclude_defaults=True).items()]


def read_out(folder):
    with (folder / "verdicts.csv").open(newline="") as file:
        return json.loads((folder / "results.json").read_text()), list(csv.DictReader(file))


def images_in(path, **inputs):
    source = open_source(path, Inputs(**inputs), Settings())
    return [frame.image for _, frame in source.frames()], source.damage


def with_damaged_exif(picture):
    """Stored on its side, with a block that says so and gives text where the resolution should be."""
    entries = struct.pack(">HHIHH", 274, 3, 1, 6, 0) + struct.pack(">HHI4s", 282, 2, 4, b"abc")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4)
    buffer = io.BytesIO()
    Image.fromarray(np.rot90(decode(picture))).save(buffer, "JPEG", exif=exif, quality=95)
    return Picture(buffer.getvalue())


def copy_of_checkout(target):
    """To build from, as builds write into their source."""
    return shutil.copytree(
        ROOT, target, ignore=shutil.ignore_patterns(".*", "build", "install", "log", "out", "*.egg-info", "__pycache__")
    )


def right_view(x, y, heading, evening=False, baseline=0.12):
    """What a second camera beside the first would see."""
    eye = planar_pose(x, y, heading) @ MOUNTING @ (baseline, 0, 0, 1)
    return building().photograph(*eye[:2], heading, evening)[0]


def pose_error(pose, reference, query):
    """Metres and degrees, for two places given as x, y and heading."""
    error = between(between(planar_pose(*reference), planar_pose(*query)), pose.reference_T_query)
    return distance_of(error), np.degrees(angle_of(error))

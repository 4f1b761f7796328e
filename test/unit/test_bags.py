import sqlite3
from pathlib import Path

import numpy as np
import pytest
from helpers import MOUNTAINS, ROOM, STREET, images_in, read_out, run
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.truth_files import TruthOptions, load_truth
from vpr_audit_ros.images.codec import RawImage, decode
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_writer import BagWriter, header, make
from vpr_audit_ros.sources.bags import Bag
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.from_ros import read_candidate, read_match
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.types import SECOND

IMAGES = [STREET, ROOM, MOUNTAINS]


def write(path, storage=StoragePlugin.SQLITE3, topics=("/camera",), images=IMAGES, mode=None):
    bag = BagWriter(path, storage)
    if mode:
        bag.writer.set_compression(mode, CompressionFormat.ZSTD)
    with bag:
        for n, image in enumerate(images, 1):
            bag.write("/chatter", n * SECOND, make("std_msgs/String", "hello"))
            for topic in topics:
                bag.image(topic, n * SECOND, image)
    return path


@pytest.mark.parametrize("mode", [None, CompressionMode.FILE, CompressionMode.MESSAGE])
@pytest.mark.parametrize("storage", list(StoragePlugin))
def test_storages_with_good_bad_and_no_metadata(tmp_path, storage, mode):
    bag = write(tmp_path / "bag", storage, mode=mode)
    assert images_in(bag) == (IMAGES, [])
    metadata = bag / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace(f"identifier: {storage.name.lower()}", "identifier: ''"))
    assert images_in(bag) == (IMAGES, [])
    metadata.unlink()
    assert images_in(bag) == images_in(next(bag.iterdir())) == (IMAGES, [])


def test_an_unknown_type_and_no_definitions(tmp_path):
    bag = write(tmp_path / "bag")
    db = sqlite3.connect(bag / "bag.db3")
    db.executescript(
        "DELETE FROM message_definitions; UPDATE topics SET type = 'acme/msg/Secret' WHERE name = '/chatter'"
    )
    db.close()
    assert images_in(bag) == (IMAGES, [])


def test_a_split_bag_is_read_in_order(tmp_path):
    (tmp_path / "split").mkdir()
    for number, image in zip((1, 2, 10), IMAGES, strict=True):
        (write(tmp_path / f"p{number}", images=[image]) / f"p{number}.db3").rename(tmp_path / f"split/bag_{number}.db3")
    assert images_in(tmp_path / "split") == (IMAGES, [])


def test_a_cut_mcap_gives_what_it_can_and_says_so(tmp_path):
    frames = [RawImage("rgb8", 448, 336, 448 * 3, decode(IMAGES[n % 3]).tobytes()) for n in range(20)]
    file = write(tmp_path / "bag", StoragePlugin.MCAP, images=frames) / "bag.mcap"
    file.write_bytes(file.read_bytes()[: int(0.7 * file.stat().st_size)])
    found, damage = images_in(file.parent)
    assert 10 <= len(found) <= 14 and found == frames[: len(found)] and "cut short" in damage[0]


def test_choosing_the_camera(tmp_path):
    assert images_in(write(tmp_path / "one", topics=("/cam/image", "/cam/depth", "/audit_image")))[0] == IMAGES
    two = write(tmp_path / "two", topics=("/left", "/right"))
    assert images_in(two, topic="right")[0] == IMAGES
    for bag, inputs, words in (
        (two, {}, "several cameras.*/left, /right"),
        (two, {"topic": "/middle"}, "no images on '/middle'.*/left"),
        (write(tmp_path / "none", topics=()), {}, "no camera images.*/chatter"),
        (write(tmp_path / "empty", images=[]), {}, "holds no messages"),
    ):
        with pytest.raises(AuditError, match=words):
            images_in(bag, **inputs)


def test_a_folder_is_stamped_by_its_frame_rate_or_its_odometry_and_never_with_zero(tmp_path):
    for n, image in enumerate(IMAGES):
        (tmp_path / f"{n}.jpg").write_bytes(image.data)
    (tmp_path / "odometry.txt").write_text("".join(f"{n} 0 0 0 0 0 0 1\n" for n in range(3)))

    def stamps(**inputs):
        return [frame.stamp for _, frame in open_source(tmp_path, Inputs(**inputs), Settings()).frames()]

    assert stamps(frame_rate="4") == [SECOND // 4, SECOND // 2, 3 * SECOND // 4]
    assert stamps(odometry=str(tmp_path / "odometry.txt")) == [1, SECOND, 2 * SECOND]
    with pytest.raises(AuditError, match="frame rate is '0'"):
        stamps(frame_rate="0")


def test_zero_stamps_take_the_time_of_recording(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for n, image in enumerate(IMAGES):
            bag.image("/camera", 0, image, time=n * SECOND)
    assert open_source(tmp_path / "bag", Inputs(), Settings()).names() == ["1", str(SECOND), str(2 * SECOND)]


@pytest.mark.parametrize("topic", ["/pose", "/odom", "/gps"])
def test_ground_truth_from_a_topic(tmp_path, topic):
    with BagWriter(tmp_path / "bag") as bag:
        for n, north in enumerate((0, 20, 40, 60), 1):
            bag.image("/camera", n * SECOND + SECOND // 2, STREET)
            bag.pose("/pose", n * SECOND, planar_pose(0, north, 0))
            bag.odometry("/odom", n * SECOND, planar_pose(0, north, 0))
            fix = header(n * SECOND, ""), make("sensor_msgs/NavSatStatus", 0, 1), 51 + north / 111_250, 7.0, 50.0 * n
            bag.write("/gps", n * SECOND, make("sensor_msgs/NavSatFix", *fix, np.zeros(9), 0))
    source = open_source(tmp_path / "bag", Inputs(), Settings())
    names = source.names()
    for radius, expected in ((20.5, [True, False, None]), (19.5, [False, False, None])):
        truth = load_truth(TruthOptions(ground_truth_topic=topic, radius=radius), names, names, source.bag)
        assert [truth.correct(name, names[0]) for name in names[1:]] == expected


def test_a_bag_of_candidates_from_the_first_release_is_audited_again(tmp_path):
    """The stored bag must never be made again: it stands for those that users have."""
    bag = Path(__file__).parents[1] / "candidates_format_1"
    assert run("eval", bag, "--judge=helpers:ColourJudge", "--use-depth", "--corroborate=false", "--out", tmp_path) == 0
    assert [row["code"] for row in read_out(tmp_path)[1]] == ["accepted", "rejected"]
    query, reference, x, *_ = (tmp_path / "closures.csv").read_text().splitlines()[1].split(",")
    assert (int(query), int(reference), float(x)) == (50 * SECOND, SECOND, pytest.approx(0.2, abs=0.02))


def test_the_evidence_in_a_bag_from_the_first_release_still_counts():
    bag = Bag(Path(__file__).parents[1] / "candidates_format_1")
    strong, lone = (read_candidate(message).own_evidence for _, _, message in bag.messages(bag.types))
    assert (strong.coherent, strong.rivals, lone, bag.damage) == (200, 12, None, []) and strong.log_odds > 10


def test_bags_of_candidates_and_matches_from_the_second_release_are_read_whole(tmp_path):
    """The stored bag must never be made again: it stands for those that users have."""
    path = Path(__file__).parents[1] / "candidates_format_2"
    bag = Bag(path)
    strong, weak = (read_candidate(message) for _, _, message in bag.messages(["/candidates"]))
    (match,) = (read_match(message) for _, _, message in bag.messages(["/matches"]))
    assert (strong.own_evidence.coherent, len(strong.evidence.patches.query), weak.own_evidence.coherent) == (
        239,
        239,
        134,
    )
    assert strong.pose.reference_T_query[0, 3] == match.pose.reference_T_query[0, 3] == 0.2
    assert (match.id, weak.pose, bag.damage) == ("m50", None, [])
    assert run("eval", path, "--judge=helpers:ColourJudge", "--out", tmp_path) == 0
    assert [row["code"] for row in read_out(tmp_path)[1]] == ["accepted", "rejected"]

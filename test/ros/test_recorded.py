import subprocess
from dataclasses import replace

import numpy as np
import pytest
from helpers import CAMERA, ROOM, STREET, candidate, drive, read_out, run
from rclpy.serialization import serialize_message

from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.nodes.convert import candidate_message, match_message
from vpr_audit_ros.sources.bag_source import MATCH_TYPE
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.bags import typestore
from vpr_audit_ros.sources.from_ros import read_candidate
from vpr_audit_ros.types import SECOND, Match, PatchMatches, RelativePose


def test_recorded_candidates_are_audited_again(tmp_path):
    kind = "vpr_audit_ros/msg/Candidate"
    with BagWriter(tmp_path / "bag") as bag:
        for time_ns, each in enumerate((candidate("a"), candidate("b", 51, images=(ROOM, STREET), log_odds=None)), 1):
            message = candidate_message(each)
            assert message.query.image.data.tobytes() == each.query.image.data
            bag.write("/robot/candidates", time_ns, typestore(False).deserialize_cdr(serialize_message(message), kind))
        bag.camera_info("/camera_info", 3, CAMERA)
    assert run("eval", tmp_path / "bag", "--out", tmp_path, "--judge=geometric") == 0
    assert [(row["query"], row["forwarded"]) for row in read_out(tmp_path)[1]] == [
        ("50000000000", "true"),
        ("51000000000", "false"),
    ]


@pytest.mark.parametrize(("reference", "is_kept"), [([7, 335], True), ([7], False), ([7, 336], False)])
def test_drawn_matches_survive_a_bag_and_senseless_ones_cost_only_themselves(reference, is_kept):
    sent = candidate("a")
    patches = PatchMatches(*map(np.array, ([1, 2], reference, [3], [4, 5])))
    data = serialize_message(candidate_message(replace(sent, evidence=replace(sent.evidence, patches=patches))))
    read = read_candidate(typestore(False).deserialize_cdr(data, "vpr_audit_ros/msg/Candidate")).own_evidence
    lists = read.patches and [each.tolist() for each in vars(read.patches).values()]
    assert read == sent.evidence and lists == ([[1, 2], reference, [3], [4, 5]] if is_kept else None)


def test_a_bags_matches_give_the_same_closures_offline_and_live(tmp_path):
    """Their stamps are a lidar's. The last is false, and the one before it has no image."""
    views, late = drive(), 40_000_000
    pairs = [(n + 12, n) for n in (6, 8, 10)] + [(99, 1), (23, 2)]
    with BagWriter(tmp_path / "bag") as bag:
        for n, (_, rgb, _) in enumerate(views):
            bag.image("/image", (n + 1) * SECOND, encode_jpeg(rgb))
            bag.odometry("/odom", (n + 1) * SECOND, np.eye(4))
        for query, reference in pairs:
            pose = RelativePose(between(views[reference][0], views[min(query, 23)][0]), np.eye(6) * 0.04)
            match = Match((query + 1) * SECOND - late, (reference + 1) * SECOND + late, id=f"m{query}", pose=pose)
            message = typestore(False).deserialize_cdr(serialize_message(match_message(match)), MATCH_TYPE)
            bag.write("/slam/matches", 30 * SECOND, message)
    for command, option in (("eval", "--recognizer=matches"), ("play", "--matches=/slam/matches")):
        options = option, "--odom-topic=/odom", "--judge=geometric", "--recent-keyframes=6", "--out", tmp_path / command
        assert subprocess.run(["vpr-audit", command, tmp_path / "bag", *options]).returncode == 0
        codes = {row["id"]: row["code"] for row in read_out(tmp_path / command)[1]}
        assert codes == {"m18": "accepted", "m20": "accepted", "m22": "accepted", "m99": "no_image", "m23": "rejected"}
    closures = (tmp_path / "eval/closures.csv").read_text()
    assert closures == (tmp_path / "play/closures.csv").read_text() and "\n19000000000,7000000000,0.15" in closures

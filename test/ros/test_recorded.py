from helpers import CAMERA, ROOM, STREET, candidate, read_out, run
from rclpy.serialization import serialize_message

from vpr_audit_ros.nodes.to_ros import candidate_message
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.bags import typestore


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

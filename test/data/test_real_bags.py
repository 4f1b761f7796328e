import pytest
from helpers import images_in

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import decode


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("bagel/db3_zstd", "Its topics"), ("bagel/mcap", "Its topics"), ("bagel/mcap_zstd", "Its topics"),
        ("rosbag2/empty_bag", "holds no messages"), ("rosbag2/mcap_bag_with_topics_and_service_events", "Its topics"),
        ("rosbag2/mcap_talker", r"/topic \(std_msgs/msg/String, 10\)"),
        ("rosbag2/sqlite3_talker", r"/topic \(std_msgs/msg/String, 10\)"), ("rosbag2/mcap_wbag", "AAA"),
        ("rosbag_js/example-bz2.bag", "/turtle1/pose"), ("rosbag_js/example-lz4.bag", "/turtle1/pose"),
    ],
)  # fmt: skip
def test_real_bags_without_images_are_refused_with_their_contents(data, name, listed):
    with pytest.raises(AuditError, match=f"no camera images.*{listed}"):
        images_in(data / "rosbags" / name)


@pytest.mark.parametrize(
    ("name", "topic"), [("kapture/trimmed_locoffice.bag", "/camera/fisheye1/image_raw"), ("ros2bag_tools/images", "")]
)
def test_real_bags_with_images(data, name, topic):
    images, damage = images_in(data / "rosbags" / name, topic=topic)
    assert images and not damage and all(decode(image).size for image in images)

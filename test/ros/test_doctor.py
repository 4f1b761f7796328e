import os
import threading
from unittest import mock

import pytest
import rclpy
from helpers import drive, run
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CompressedImage

from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.nodes.convert import header, image_message, odometry_message
from vpr_audit_ros.types import SECOND, OdometrySample


@pytest.fixture
def robot(ros):
    """Its camera's stamps are a fifth of a second apart. It has odometry on its own clock, and on another."""
    node, stop = rclpy.create_node("robot"), threading.Event()
    camera = node.create_publisher(CompressedImage, "/patient/camera/compressed", 5)
    wheels = {lead: node.create_publisher(Odometry, f"/patient/odom{lead}", 5) for lead in (0, 900)}

    def publish(pose, image):
        stamp = SECOND
        while not stop.wait(0.1):
            stamp += SECOND // 5
            camera.publish(image_message(image, header(stamp, "camera")))
            for lead, publisher in wheels.items():
                publisher.publish(odometry_message(OdometrySample(stamp + lead * SECOND, pose)))

    (thread := threading.Thread(target=publish, args=(drive()[0][0], encode_jpeg(drive()[0][1])))).start()
    with mock.patch.dict(os.environ):  # doctor chooses a DDS profile there
        yield
    stop.set()
    thread.join()
    node.destroy_node()


def test_doctor_hears_the_topics_and_names_what_is_wrong(robot, capsys, monkeypatch):
    command = "doctor", "--judge=geometric", "--device=cpu", "--odom-max-gap=100", "--image-topic=/patient/camera"
    monkeypatch.setattr("vpr_audit_ros.nodes.doctor_node.PATIENCE", 120)
    assert run(*command, "--odom-topic=/patient/odom0") == 0
    said = capsys.readouterr().out
    assert "can be decoded" in said and "odometry: " in said and "limited by retrieval" in said
    quick = *command, "--recognizer=candidates"
    assert run(*quick, "--odom-topic=/patient/odom900") == 2
    assert "two clocks" in capsys.readouterr().out
    monkeypatch.setattr("vpr_audit_ros.nodes.doctor_node.PATIENCE", 3.5)
    assert run(*quick, "--depth-topic=/patient/none") == 2
    said = capsys.readouterr().out
    assert "nothing on /patient/none" in said and "passed the self-test" in said

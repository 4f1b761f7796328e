"""Replays a bag for the launch file's `bag:=`."""

import time
from pathlib import Path

from vpr_audit_ros.evaluation.match_files import load_matches
from vpr_audit_ros.nodes.base import AuditNode, spin
from vpr_audit_ros.nodes.replay.player import Player
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.opening import open_source

_INPUTS = ("depth_topic", "camera_info_topic", "odom_topic", "right_topic", "right_camera_info_topic", "frame_rate")


class PlayerNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("player", ("bag", "backend", "real_time", "matches", "image_topic", *_INPUTS))
        inputs = Inputs(self.own["image_topic"], **{name: self.own[name] for name in _INPUTS})
        # The other nodes were set up before the recording was seen, so a data set's depth cannot turn itself on.
        settings = self.settings.changed(use_depth=self.settings.use_depth)
        self._source = open_source(Path(self.own["bag"]).expanduser(), inputs, settings)
        if self.own["matches"]:
            load_matches(self._source, self.own["matches"], self.settings)
        self._player = Player(self, self._source, pause=lambda seconds: time.sleep(min(seconds, 0.005)))
        self.in_background(self._play)

    def _play(self) -> None:
        # Any other recognizer does not say when it is done with a frame, so there is nothing to wait for.
        ours = (self.settings.recognizer == "builtin" or bool(self.own["matches"])) and self.own["backend"] != "rtabmap"
        paced = ours and self.own["real_time"].lower() != "true"
        for _ in self._player.play() if paced else self._player.play_in_real_time(with_retrieval=ours):
            self.counts["frames"] = self._player.reached
        for damage in self._source.damage:
            self.get_logger().warning(f"the replay was partial: {damage}")
        self.get_logger().info(f"finished replaying {self._source.path}")


def main() -> int:
    spin(PlayerNode)

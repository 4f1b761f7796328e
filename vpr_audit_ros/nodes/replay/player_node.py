"""Replays a bag for the launch file's `bag:=`."""

import time
from pathlib import Path

from vpr_audit_ros.nodes.base import AuditNode, spin
from vpr_audit_ros.nodes.replay.player import Player
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.opening import open_source


class PlayerNode(AuditNode):
    def __init__(self) -> None:
        super().__init__(
            "player_node", ("bag", "image_topic", "depth_topic", "camera_info_topic", "odom_topic", "backend")
        )
        inputs = Inputs(*(self.own[f"{name}_topic"] for name in ("image", "depth", "camera_info", "odom")))
        self._source = open_source(Path(self.own["bag"]).expanduser(), inputs, self.settings)
        self._player = Player(self, self._source, pause=lambda: time.sleep(0.002))
        self.in_background(self._play)

    def _play(self) -> None:
        if self.settings.recognizer == "builtin" and self.own["backend"] != "rtabmap":
            for _ in self._player.play():
                self.counts["frames"] += 1
        else:
            self._player.play_in_real_time()
        for damage in self._source.damage:
            self.get_logger().warning(f"the replay was partial: {damage}")
        self.get_logger().info(f"finished replaying {self._source.path}")


def main() -> int:
    spin(PlayerNode)

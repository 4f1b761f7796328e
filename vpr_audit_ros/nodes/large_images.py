"""Hearing raw images from a best-effort camera on the same host.

Fast DDS sends them through 512 kB of the publisher's shared memory, where an image overwrites its own start. A
subscriber cannot enlarge that, but it can ask for UDP, if the kernel allows a socket that holds a whole image.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

CURE = (
    "if the camera is running, its best-effort raw images are too large for DDS's buffers. Publish them reliably or "
    "compressed, or run `sudo sysctl -w net.core.rmem_max=16777216` and start again"
)
_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_USERS_OWN = (*_PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")
_LEAST_SOCKET = 2**21


def sockets_are_large() -> bool:
    limit = Path("/proc/sys/net/core/rmem_max")
    return limit.exists() and int(limit.read_text()) >= _LEAST_SOCKET


def prefer_udp() -> None:
    """Call before rclpy starts. A user's own DDS configuration is left alone."""
    is_configured = any(map(os.environ.get, _USERS_OWN)) or Path("DEFAULT_FASTRTPS_PROFILES.xml").exists()
    is_confined = os.environ.get("ROS_LOCALHOST_ONLY") == "1"  # that binds ROS's own transport, and would not bind ours
    if sockets_are_large() and not (is_configured or is_confined):
        os.environ.update(dict.fromkeys(_PROFILE_VARIABLES, str(Path(__file__).with_suffix(".xml"))))


def count_losses(on_loss: Callable[[int], None]) -> Any:
    """A subscription's event callbacks, or None where ROS is too old to tell."""
    try:
        from rclpy.event_handler import SubscriptionEventCallbacks
    except ImportError:
        return None
    return SubscriptionEventCallbacks(message_lost=lambda status: on_loss(status.total_count_change))

"""The TUM RGB-D benchmark (Sturm et al., 2012): rgb.txt, depth.txt and groundtruth.txt."""

from pathlib import Path

from vpr_audit_ros.sources.layouts.base import Layout, by_name, kinect, read_index
from vpr_audit_ros.sources.trajectory_files import read_trajectory

# The folders hold no calibration. These are the makers' figures; they advise against undistorting the depth.
_CAMERAS = {
    "freiburg1": kinect(517.3, 516.5, 318.6, 255.3),
    "freiburg2": kinect(520.9, 521.0, 325.1, 249.7),
    "freiburg3": kinect(535.4, 539.2, 320.1, 247.6),
}
_ANY_KINECT = kinect(525, 525, 319.5, 239.5)


def find(folder: Path) -> Layout | None:
    if not (folder / "rgb.txt").is_file():
        return None
    camera = next((camera for name, camera in _CAMERAS.items() if name in folder.resolve().name), _ANY_KINECT)
    layout = Layout("TUM RGB-D", read_index(folder / "rgb.txt", folder), camera, depth_scale=5000)
    if (depths := folder / "depth.txt").is_file():
        layout.depths = read_index(depths, folder)
    if (truth := folder / "groundtruth.txt").is_file():
        layout.true_poses = lambda: read_trajectory(truth).at(by_name(layout.images))
    return layout

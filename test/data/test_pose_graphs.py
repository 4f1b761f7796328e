import subprocess
import sys
from pathlib import Path


def test_kitti_with_false_closures(data):
    script = Path(__file__).parents[2] / "benchmarks/pose_graphs.py"
    command = [sys.executable, script, data / "pose-graphs", "--graphs=kitti_00", "--seeds=1", "--rival-seeds=0"]
    lines = dict(line.strip().split(": ") for line in subprocess.check_output(command, text=True).splitlines()[1:])
    assert int(lines["true"].split()[0]) >= 0.95 * 137 and float(lines["gate"].split()[1]) < 1.1 * 2.03
    assert [lines[band].split()[0] for band in ("5-10 m", "10-25 m", "over 25 m")] == ["0"] * 3

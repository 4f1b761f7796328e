import os
import subprocess
import sys

from helpers import copy_of_checkout


def test_colcon_installs_the_python_api_and_runs_the_unit_tests(tmp_path):
    copy_of_checkout(tmp_path / "src")
    outside = [path for path in os.environ["PYTHONPATH"].split(":") if not os.path.exists(f"{path}/vpr_audit_ros")]
    # One file, as the whole tier has its own run.
    environment = os.environ | {"PYTHONPATH": ":".join(outside), "PYTEST_ADDOPTS": "-k test_launch_plan"}

    def shell(command):
        done = subprocess.run(["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shell(f"colcon build --paths src --cmake-args -DPython3_EXECUTABLE={sys.executable}")
    script = "from vpr_audit_ros import LoopCloser, api, msg; print(api.__file__, msg.GateEvent().code == str())"
    file, has_code = shell(f"source install/local_setup.bash && python -c '{script}'").split()
    assert file.startswith(str(tmp_path / "install")) and has_code == "True"
    assert " passed, " in shell(
        "colcon test --paths src --return-code-on-test-failure --event-handlers console_direct+"
    )

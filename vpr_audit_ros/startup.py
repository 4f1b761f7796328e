"""Entry point of the installed executables."""

import importlib
import os
import signal
import sys

from vpr_audit_ros.errors import REFUSED


def run(module: str) -> int:
    """Import a module and call its main(). A signal during the slow imports ends the process quietly."""
    # NumPy only gets small matrices here, and its idle threads would spin on the cores that torch needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0 if module.endswith("_node") else 130))
    try:
        main = importlib.import_module(module).main
    except ModuleNotFoundError as error:
        print(
            f"error: {sys.executable} has no module '{error.name}'. Source ROS 2 and the workspace, and build with "
            "-DVPR_AUDIT_PYTHON set to a Python that has this package's requirements (see the README).",
            file=sys.stderr,
        )
        return REFUSED
    return main()

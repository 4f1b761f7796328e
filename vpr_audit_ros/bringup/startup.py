"""Entry point of the installed executables."""

import ctypes
import importlib
import logging
import os
import platform
import signal
import sys

from vpr_audit_ros.errors import REFUSED

_M_TRIM_THRESHOLD = -1
"""mallopt()'s code for the free bytes at the heap's top from which glibc returns them to the kernel."""
_M_MMAP_THRESHOLD = -3
"""mallopt()'s code for the size in bytes from which an allocation gets a mapping of its own."""


def let_idle_threads_sleep() -> None:
    """Call before torch is imported.

    By default its threads busy-wait for each other. When another process holds one of the cores, that multiplies our
    CPU time and starves that process.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the same for NumPy's


def show_our_log() -> None:
    """The stages' own messages, such as the choice of a device."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vpr_audit_ros").setLevel(logging.INFO)


def _share_the_machine() -> None:
    let_idle_threads_sleep()
    # NumPy only gets small matrices here, and its idle threads would spin on the cores that torch needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc returns each freed tensor to the kernel, and faulting it back in costs a quarter of a keyframe's time.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**27)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**24)


def run(module: str = "vpr_audit_ros.cli.main") -> int:
    """Import a module and call its main(). A signal during the slow imports ends the process quietly."""
    _share_the_machine()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0 if module.endswith("_node") else 130))
    try:
        main = importlib.import_module(module).main
    except ModuleNotFoundError as error:
        print(
            f"error: {sys.executable} has no module '{error.name}'. Source ROS 2 and the workspace, and build with "
            "-DVPR_AUDIT_PYTHON set to a Python that has this package's requirements (see docs/walkthrough.md).",
            file=sys.stderr,
        )
        return REFUSED
    return main()

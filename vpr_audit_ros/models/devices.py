"""Which device the models run on, and why."""

import ctypes
import logging
import os
import warnings
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from vpr_audit_ros.errors import AuditError, first_line

log = logging.getLogger(__name__)

_JETSON = Path("/etc/nv_tegra_release")
"""Exists only on a Jetson."""
_AMD_GPU = Path("/dev/kfd")
"""Exists only with AMD's GPU compute driver."""
_PCI = Path("/sys/bus/pci/devices")
_OTHER_BUILD = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{}"
_JETPACK_BUILD = "install NVIDIA's torch and torchvision for your JetPack; PyPI's cannot use a Jetson's GPU"
_MIN_DRIVER = {12: 525, 13: 580}
"""The oldest NVIDIA driver for each major version of CUDA."""


class Device(NamedTuple):
    name: str
    why: str
    has_problem: bool = False
    """There is a GPU, and it cannot be used."""


@cache
def choose_device(asked: str) -> Device:
    """Logs its choice once, before any weights are fetched."""
    device = _best_device() if asked == "auto" else _named_device(asked)
    log.log(logging.WARNING if device.has_problem else logging.INFO, "using %s: %s", device.name, device.why)
    return device


def usable_gpus() -> list[str]:
    import torch

    return [name for name in (f"cuda:{n}" for n in range(torch.cuda.device_count())) if not _problem_of(torch, name)]


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA version that NVIDIA's driver supports, or None. It avoids the slow import of torch."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000, version.value % 1000 // 10


def _best_device() -> Device:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Device("cpu", "CUDA_VISIBLE_DEVICES hides every GPU")
    if driver_cuda() is None and not _AMD_GPU.exists():
        if _has_nvidia_card():
            cure = "install it; a container also needs NVIDIA's runtime, as with docker run --gpus all"
            return Device("cpu", f"there is an NVIDIA GPU, but its driver is not found. To use it, {cure}", True)
        return Device("cpu", "no GPU was found")
    import torch

    problems: list[str] = []
    for name in (f"cuda:{index}" for index in range(max(torch.cuda.device_count(), 1))):
        if not (problem := _problem_of(torch, name)):
            return Device(name, ". ".join([f"it is the first GPU that works, {_card(torch, name)}", *problems]))
        problems.append(problem)
    return Device("cpu", problems[0], True)


def _named_device(name: str) -> Device:
    if name != "cpu":
        import torch

        if problem := _problem_of(torch, name):
            raise AuditError(f"the device '{name}' cannot be used: {problem}")
    return Device(name, "the setting `device` names it")


def _problem_of(torch: Any, name: str) -> str:
    """Why a device is unusable, or "". It runs a kernel, as torch calls a card available even with no code for it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            torch.ones(1, device=name).add(1).item()
        except Exception as error:  # torch raises several kinds
            return (name.startswith("cuda") and _diagnosis(torch, name)) or first_line(error)
    return ""


def _diagnosis(torch: Any, name: str) -> str:
    driver, built_for, ours = driver_cuda(), torch.version.cuda, f"torch {torch.__version__}"
    if torch.version.hip:
        return ""
    if driver is None:
        return f"no NVIDIA driver is found. For an AMD GPU, install a ROCm build in place of {ours}"
    if _JETSON.exists():
        return f"{ours} does not work with this Jetson's CUDA {driver[0]}.{driver[1]}. To cure that, {_JETPACK_BUILD}"
    cure = _OTHER_BUILD.format("cu126" if driver[0] < 13 else "cu130")
    if built_for is None:
        return f"{ours} is built for CPUs only. To cure that: {cure}"
    if driver[0] < (major := int(built_for.split(".")[0])):
        update = f"update the driver to {_MIN_DRIVER.get(major, 'the latest')}"
        found = f"{ours} needs CUDA {built_for}, and the driver serves {driver[0]}.{driver[1]}"
        return f"{found}. To cure that, {update}" + (f", or: {cure}" if driver[0] >= 12 else "")
    if not torch.cuda.is_available() or int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
        return ""
    card = int("{}{}".format(*torch.cuda.get_device_capability(name)))
    kernels = [int(arch.split("_")[1].rstrip("af")) for arch in torch.cuda.get_arch_list()]
    if kernels and not any(kernel // 10 == card // 10 and kernel <= card for kernel in kernels):
        cure = _OTHER_BUILD.format("cu126" if card < min(kernels) else "cu130")
        return f"{ours} has no kernels for {_card(torch, name)}, which is sm_{card}. To cure that: {cure}"
    return ""


def _card(torch: Any, name: str) -> str:
    return f"the {torch.cuda.get_device_name(name)}"


def _has_nvidia_card() -> bool:
    displays = (kind.parent for kind in _PCI.glob("*/class") if kind.read_text().startswith("0x03"))
    return _JETSON.exists() or any((card / "vendor").read_text().strip() == "0x10de" for card in displays)

"""The choice of a device, with a simulated driver and card."""

import pytest
import torch

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models import devices

PYPI_KERNELS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def simulate(driver=(13, 0), built_for="13.0", cards=((8, 9),), jetson=False):
        starts = bool(driver and built_for) and driver[0] >= int(built_for[:2]) and not jetson

        def ones(*shape, device):
            if not starts or cards[torch.device(device).index or 0] < (7, 5):
                raise RuntimeError("CUDA error")
            return torch.zeros(*shape)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(devices, "driver_cuda", lambda: driver)
        monkeypatch.setattr(devices, "_JETSON", tmp_path if jetson else tmp_path / "absent")
        monkeypatch.setattr(devices, "_AMD_GPU", tmp_path / "absent")
        monkeypatch.setattr(devices, "_PCI", tmp_path)
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.version, "cuda", built_for)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards) * starts)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: PYPI_KERNELS)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda name: f"card {name}")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda name: cards[torch.device(name).index or 0])
        return devices.choose_device.__wrapped__

    return simulate


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"driver": (12, 2)}, "needs CUDA 13.0, and the driver serves 12.2.*driver to 580.*cu126"),
        ({"cards": [(6, 1)]}, "no kernels for the card cuda:0, which is sm_61.*cu126"),
        ({"built_for": None}, "for CPUs only.*cu130"),
        ({"driver": (12, 6), "jetson": True}, "Jetson's CUDA 12.6.*for your JetPack"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named_with_its_cure(machine, fault, words, caplog):
    choose = machine(**fault)
    device = choose("auto")
    assert (device.name, device.has_problem) == ("cpu", True) and device.why in caplog.text
    with pytest.raises(AuditError, match=words) as refusal:
        choose("cuda:0")
    assert device.why in str(refusal.value)


def test_an_old_card_is_passed_over(machine):
    device = machine(cards=[(6, 1), (8, 6)])("auto")
    assert device.name == "cuda:1" and "sm_61" in device.why and devices.usable_gpus() == ["cuda:1"]


def test_a_card_without_its_driver_is_told_from_no_card(machine, tmp_path):
    choose = machine(driver=None)
    assert choose("auto") == ("cpu", "no GPU was found", False)
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot/class").write_text("0x030000\n")
    (tmp_path / "slot/vendor").write_text("0x10de\n")
    assert "its driver is not found" in choose("auto").why

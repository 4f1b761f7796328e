"""Counts of what leaves a GPU idle: small attention calls, and waits of the host for the device."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

_READS = {
    Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__bool__, Tensor.__int__, Tensor.__index__,
    Tensor.__float__, Tensor.nonzero, torch.nonzero, Tensor.masked_select, torch.masked_select, torch.equal,
}  # fmt: skip


class _Calls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.attention = self.would_wait = 0

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        self.attention += func is scaled_dot_product_attention
        self.would_wait += _would_wait(func, args, kwargs)
        return func(*args, **kwargs)


def _would_wait(func: Callable, args: tuple, kwargs: dict) -> bool:
    """Whether the call reads a tensor's values, or makes a blocking copy to a device."""
    if func is Tensor.__getitem__:
        indices = args[1] if isinstance(args[1], tuple) else [args[1]]
        return any(isinstance(index, Tensor) and index.dtype == torch.bool for index in indices)
    if func in (Tensor.to, torch.tensor):
        names_device = any(isinstance(each, torch.device | str) for each in (*args, *kwargs.values()))
        return names_device and not kwargs.get("non_blocking")
    return func in _READS


def count_calls(work: Callable[[], object], device: torch.device) -> dict[str, int]:
    """On a GPU, torch reports each synchronisation. Elsewhere the calls that would cause one are counted."""
    if device.type != "cuda":
        with _Calls() as calls:
            work()
        return {"attention_calls": calls.attention, "host_synchronisations": calls.would_wait}
    with warnings.catch_warnings(record=True) as reports, _Calls() as calls:
        warnings.simplefilter("always")
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    waits = sum("called a synchronizing" in str(report.message) for report in reports)
    return {"attention_calls": calls.attention, "host_synchronisations": waits}

"""What a model's arithmetic alone must cost on this machine."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import torch

from vpr_audit_ros.audit.judges.vlm.placement import Size
from vpr_audit_ros.models.cpu_kernels import has_quick_bfloat16, quick_linear

T = TypeVar("T")
_PATCHES_PER_TOKEN = 4
"""Qwen merges 2x2 patches of the vision tower into one token of the language model."""


class Arithmetic(NamedTuple):
    rate: float
    """Floating-point operations a second."""
    vision: float
    """Seconds for one image in the vision tower."""
    language: float
    """Seconds for its tokens in the language model."""


def timed(device: torch.device, work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start, result


def arithmetic_seconds(size: Size, image_tokens: int, device: str, dtype: torch.dtype) -> Arithmetic:
    on_cpu = device == "cpu"
    side = 1024 if on_cpu else 8192
    dtype = torch.float32 if on_cpu and not has_quick_bfloat16() else dtype  # as our path then multiplies
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    product = partial(quick_linear if on_cpu else torch.mm, matrix, matrix)
    rate = 2 * side**3 / min(timed(matrix.device, product)[0] for _ in range(5))
    vision, language = size.vision * _PATCHES_PER_TOKEN, size.language_layers
    return Arithmetic(rate, 2 * vision * image_tokens / rate, 2 * language * image_tokens / rate)

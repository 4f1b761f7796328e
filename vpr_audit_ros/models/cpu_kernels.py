"""Matrix products at the CPU's full rate, where torch's own fall short of it.

torch sends float32 products to MKL, which runs at about half speed on AMD. Written as a 1x1 convolution, the same
product goes to oneDNN instead.

On CPUs that lack bfloat16 instructions, torch emulates them at a quarter of its float32 rate. So the weights are
widened to float32, a slice at a time. That is exact, and the sums are float32 either way, so the result is the same up
to the order of additions.
"""

import contextlib
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_ON_AMD = "AMD" in _CPU.get("cpu_name", "")
_SLICE = 2**22
"""How many weights are widened at once: few enough to stay in the cache."""
_MIN_TOKENS_TO_WIDEN = 16
"""With fewer, reading the weights costs more than multiplying them, so widening gains nothing."""


def as_convolution(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    image = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    return conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


quick_linear = as_convolution if _ON_AMD else linear


def use_quick_linear(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and layer.weight.is_cpu:
            layer.forward = partial(quick_linear, weight=layer.weight, bias=layer.bias)


class WideProducts(TorchFunctionMode):
    """Within this context, bfloat16 linear layers and attention are computed in float32."""

    def __init__(self) -> None:
        super().__init__()
        self._buffer = torch.empty(_SLICE)

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is linear and args[1].dtype == torch.bfloat16 and args[0][..., 0].numel() >= _MIN_TOKENS_TO_WIDEN:
            return self._linear(*args, **kwargs)
        if func is scaled_dot_product_attention and args[0].dtype == torch.bfloat16:
            mask = kwargs.get("attn_mask")
            if mask is None or mask.dtype == torch.bool:
                return func(*(tensor.float() for tensor in args), **kwargs).bfloat16()
        return func(*args, **kwargs)

    def _linear(self, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        wide = inputs.float()
        output = inputs.new_empty(*inputs.shape[:-1], len(weight))
        rows = _SLICE // weight.shape[1] // 64 * 64
        for start in range(0, len(weight), rows):
            part = weight[start : start + rows]
            widened = self._buffer[: part.numel()].view(part.shape).copy_(part)
            part_bias = None if bias is None else bias[start : start + rows].float()
            output[..., start : start + rows] = quick_linear(wide, widened, part_bias)
        return output


def has_quick_bfloat16() -> bool:
    if platform.machine() == "x86_64":
        return torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() if torch.backends.mkldnn.is_available() else False


def widen_on_slow_cpus(model: Any) -> AbstractContextManager:
    if model.device.type == "cpu" and model.dtype == torch.bfloat16 and not has_quick_bfloat16():
        return WideProducts()
    return contextlib.nullcontext()

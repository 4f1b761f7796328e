"""Float32 matrix products at the CPU's full rate.

torch sends them to MKL, which runs at about half speed on AMD. It sends the same sums to oneDNN as a 1x1 convolution.
"""

from functools import partial

import torch
from torch.nn.functional import conv2d, linear

_ON_AMD = hasattr(torch.cpu, "get_capabilities") and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def as_convolution(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    image = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    return conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


quick_linear = as_convolution if _ON_AMD else linear


def use_quick_linear(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and layer.weight.is_cpu:
            layer.forward = partial(quick_linear, weight=layer.weight, bias=layer.bias)

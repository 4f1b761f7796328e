"""Steps that Qwen's vision towers and language models share, in fewer kernels than transformers takes."""

from typing import Any

import torch
from torch.nn.functional import rms_norm


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A plain copy to a GPU would first wait for all the work that is queued there."""
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def normed(norm: Any, hidden: torch.Tensor) -> torch.Tensor:
    if not hasattr(norm, "variance_epsilon"):  # Qwen3.5's norms are of another form
        return norm(hidden)
    # The weight is applied after rounding, as in transformers.
    return rms_norm(hidden, norm.weight.shape, eps=norm.variance_epsilon).mul_(norm.weight)


class Rotation:
    """The rotary embedding of some tokens' positions, from a row of cosines and of sines for each."""

    def __init__(self, cos: torch.Tensor, sin: torch.Tensor) -> None:
        first, second = sin.chunk(2, -1)
        self._cos, self._signed_sin = cos[:, None], torch.cat([-first, second], -1)[:, None]

    def __call__(self, heads: torch.Tensor) -> torch.Tensor:
        """`heads` is indexed by token, head and channel."""
        if (turned := self._cos.shape[-1]) < heads.shape[-1]:  # Qwen3.5 turns only the first channels
            return torch.cat([self(heads[..., :turned]), heads[..., turned:]], -1)
        swapped = heads.roll(heads.shape[-1] // 2, -1)
        return torch.addcmul(heads * self._cos, swapped, self._signed_sin, out=swapped)

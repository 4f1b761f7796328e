"""DINOv2 in float32, as transformers has it: for a GPU, and for the variants that dino_onnx cannot run."""

from functools import partial

import numpy as np
import torch
from torch.nn.functional import linear, pixel_unshuffle
from transformers import AutoModel

from vpr_audit_ros.models.cpu_kernels import use_quick_linear
from vpr_audit_ros.models.loading import arrays_of, checksum_of, pretrained, quiet_transformers
from vpr_audit_ros.types import PATCHES


def project_patches(convolution: torch.nn.Conv2d, pixels: torch.Tensor) -> torch.Tensor:
    """The patch embedding as a matrix product, which stays in float32.

    cuDNN would round a convolution's inputs to TF32. torch's switch for that affects the whole process, which may be
    the user's.
    """
    patches = pixel_unshuffle(pixels, convolution.stride[0]).permute(0, 2, 3, 1)
    return linear(patches, convolution.weight.flatten(1), convolution.bias).permute(0, 3, 1, 2)


class TorchDino:
    def __init__(self, name: str, device: str, ways_out: str) -> None:
        quiet_transformers().disable_progress_bar()
        self._model = pretrained(AutoModel.from_pretrained, name, ways_out, dtype=torch.float32).eval().to(device)
        use_quick_linear(self._model)
        if self._model.device.type == "cuda":
            projection = self._model.embeddings.patch_embeddings.projection
            projection.forward = partial(project_patches, projection)
        self.checksum = checksum_of(arrays_of(self._model))

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        batch = torch.from_numpy(pixels).to(self._model.device).permute(2, 0, 1)[None]
        output = self._model(batch, output_hidden_states=True)
        last_two = zip(self._model.encoder.layer[-2:], output.hidden_states[-3:-1], strict=True)
        found = [output.last_hidden_state, *(_values(layer, given) for layer, given in last_two)]
        return list(torch.cat(found)[:, -PATCHES:].cpu().numpy())


def _values(layer: torch.nn.Module, given: torch.Tensor) -> torch.Tensor:
    # Releases of transformers differ in the projection's name.
    project = next(part for name, part in layer.named_modules() if name.endswith((".value", ".v_proj")))
    return project(layer.get_submodule("norm1")(given))

"""Adapters for published place-recognition networks. Each takes an ImageNet-normalised batch."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
import torch
import torchvision
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import conv2d, linear, normalize

from vpr_audit_ros.errors import AuditError, first_line
from vpr_audit_ros.models.devices import choose_device
from vpr_audit_ros.models.dino import IMAGENET_MEAN, IMAGENET_STD, imagenet_pixels
from vpr_audit_ros.models.loading import arrays_of, checksum_of
from vpr_audit_ros.settings import Settings

_SALAD = "serizba/salad:e5930053a63c734c2ccbe05aac0aa3ce913edf7f"
_MEGALOC = "gmberton/MegaLoc:1af071c68fc3ab6c6018c5c868391763516e50f7"
_RELEASES = "https://github.com/gmberton/{}/releases/download/v1.0/ResNet50_2048_{}.pth"
_NETVLAD = "https://cvg-data.inf.ethz.ch/hloc/netvlad/Pitts30K_struct.mat"


def _state(file: str, url: str = "") -> dict[str, torch.Tensor]:
    if not file:
        return torch.hub.load_state_dict_from_url(url, map_location="cpu", weights_only=True)
    return load_file(file) if file.endswith(".safetensors") else torch.load(file, "cpu", weights_only=True)


class _GemNet(nn.Module):
    """CosPlace and EigenPlaces share one network. Its attributes are named as in their checkpoints."""

    def __init__(self, state: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.backbone = nn.Sequential(*list(torchvision.models.resnet50().children())[:-2])
        self.aggregation = nn.ModuleDict({"1": nn.ParameterDict({"p": torch.ones(1)}), "3": nn.Linear(2048, 2048)})
        self.load_state_dict(state)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        power = self.aggregation["1"]["p"]
        pooled = normalize(self.backbone(images)).clamp(min=1e-6).pow(power).mean((2, 3)).pow(1 / power)
        return self.aggregation["3"](pooled)


class _MixVpr(nn.Module):
    def __init__(self, file: str) -> None:
        super().__init__()
        if not file:
            raise AuditError("its authors publish only a download link; see github.com/amaralibey/MixVPR")
        trunk = nn.Sequential(OrderedDict(list(torchvision.models.resnet50().named_children())[:-3]))
        mixers = [
            nn.Sequential(nn.LayerNorm(400), nn.Linear(400, 400), nn.ReLU(), nn.Linear(400, 400)) for _ in range(4)
        ]
        self.backbone = nn.ModuleDict({"model": trunk})
        self.aggregator = nn.ModuleDict({
            "mix": nn.ModuleList(nn.ModuleDict({"mix": mixer}) for mixer in mixers),
            "channel_proj": nn.Linear(1024, 1024),
            "row_proj": nn.Linear(400, 4),
        })  # fmt: skip
        self.load_state_dict(_state(file))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.backbone["model"](images).flatten(2)
        for block in self.aggregator["mix"]:
            maps = maps + block["mix"](maps)
        return self.aggregator["row_proj"](self.aggregator["channel_proj"](maps.mT).mT).flatten(1)


class _NetVlad(nn.Module):
    def __init__(self, file: str) -> None:
        super().__init__()
        path = Path(file or Path(torch.hub.get_dir(), "netvlad", "Pitts30K_struct.mat"))
        if not file and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(_NETVLAD, str(path))
        net = scipy.io.loadmat(path, struct_as_record=False, squeeze_me=True)["net"]

        def arrays(layer: int) -> list[nn.Parameter]:
            return [nn.Parameter(torch.tensor(array).float()) for array in net.layers[layer].weights[:2]]

        self.trunk = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])[:-2]
        for index, layer in enumerate(self.trunk):
            if isinstance(layer, nn.Conv2d):
                kernel, layer.bias = arrays(index)
                layer.weight = nn.Parameter(kernel.permute(3, 2, 0, 1).contiguous())  # from MATLAB's order
        self.assignment, self.negated_centres = arrays(30)
        self.whitening, self.whitening_bias = arrays(33)
        # The network wants 0-255 minus its own mean, so ImageNet's normalisation is undone.
        mean = torch.tensor(net.meta.normalization.averageImage[0, 0]).float()
        self.input_scale = nn.Parameter(255 * torch.tensor(IMAGENET_STD).view(3, 1, 1))
        self.input_shift = nn.Parameter((255 * torch.tensor(IMAGENET_MEAN) - mean).view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        local = normalize(self.trunk(images * self.input_scale + self.input_shift))
        share = conv2d(local, self.assignment.T[..., None, None]).softmax(1).flatten(2)
        residuals = local.flatten(2) @ share.mT + self.negated_centres * share.sum(2)[:, None]
        return linear(normalize(normalize(residuals).flatten(1)), self.whitening.T, self.whitening_bias)


def _from_hub(repository: str, entry: str, file: str, untrained: Callable[[], nn.Module]) -> nn.Module:
    if not file:
        return torch.hub.load(repository, entry, trust_repo=True, skip_validation=True)
    # The entry points always download their weights, so the network is built from the code alone.
    torch.hub.list(repository, trust_repo=True, skip_validation=True)
    model = untrained()
    model.load_state_dict(_state(file))
    return model


def _untrained_salad() -> nn.Module:
    return sys.modules["vpr_model"].VPRModel(
        backbone_arch="dinov2_vitb14",
        backbone_config={"num_trainable_blocks": 4, "return_token": True, "norm_layer": True},
        agg_arch="SALAD",
        agg_config={"num_channels": 768, "num_clusters": 64, "cluster_dim": 128, "token_dim": 256},
    )


_ADAPTERS: dict[str, tuple[Callable[[str], nn.Module], int | None]] = {  # the loader, and the input's side if fixed
    "netvlad": (_NetVlad, None),
    "cosplace": (lambda file: _GemNet(_state(file, _RELEASES.format("CosPlace", "cosplace"))), None),
    "eigenplaces": (lambda file: _GemNet(_state(file, _RELEASES.format("EigenPlaces", "eigenplaces"))), None),
    "mixvpr": (_MixVpr, 320),
    "salad": (lambda file: _from_hub(_SALAD, "dinov2_salad", file, _untrained_salad), 322),
    "megaloc": (
        lambda file: _from_hub(_MEGALOC, "get_trained_model", file, lambda: sys.modules["megaloc_model"].MegaLoc()),
        322,
    ),
}


class Backbone:
    def __init__(self, settings: Settings) -> None:
        load, self._side = _ADAPTERS[settings.describer]
        self._device, file = choose_device(settings.device).name, settings.describer_weights
        try:
            with contextlib.redirect_stdout(sys.stderr):
                self._model = load(file).eval().to(self._device)
        except Exception as error:  # the network, pickle and the authors' code each raise their own kinds
            raise AuditError(
                f"cannot load the describer '{settings.describer}': {first_line(error)}\n"
                "Set describer_weights to its authors' weights file, or use the default describer."
            ) from None
        self.checksum = checksum_of(arrays_of(self._model))

    @torch.inference_mode()
    def describe(self, rgb: np.ndarray) -> np.ndarray:
        size = (self._side or max(rgb.shape[1], 32), self._side or max(rgb.shape[0], 32))
        pixels = torch.from_numpy(imagenet_pixels(rgb, size)).to(self._device)
        return normalize(self._model(pixels.permute(2, 0, 1)[None]))[0].cpu().numpy()

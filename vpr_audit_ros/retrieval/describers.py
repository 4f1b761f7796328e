"""From a keyframe's image to its features: a global descriptor, and patches for re-ranking."""

from functools import cache

import numpy as np
import torch

from vpr_audit_ros.cache import Cache
from vpr_audit_ros.images import Picture, decode_usable
from vpr_audit_ros.models.dino import Seen, load_patch_model
from vpr_audit_ros.retrieval.backbones import Backbone
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Features

DIMENSION = 1024


@cache
def _directions(width: int) -> torch.Tensor:
    # RandomState's stream is frozen, which stored maps rely on.
    return torch.from_numpy(np.random.RandomState(0).standard_normal((width, DIMENSION // 2)).astype(np.float32))


def pool_patches(tokens: np.ndarray) -> np.ndarray:
    """The patches' extent along fixed random directions. It needs no vocabulary, so nothing is fitted to a site."""
    projected = torch.nn.functional.normalize(torch.from_numpy(tokens.astype(np.float32))) @ _directions(
        tokens.shape[1]
    )
    extent = torch.cat([projected.amax(0), -projected.amin(0)])
    return torch.nn.functional.normalize(extent - extent.mean(), dim=0).numpy()


class Describer:
    def __init__(self, settings: Settings, cache: Cache) -> None:
        self._cache = cache
        self._keep_patches = settings.rerank
        self._backbone = None if settings.describer == "dinov2" else Backbone(settings)
        self._patch_model = load_patch_model(settings) if settings.rerank or self._backbone is None else None
        models = [part.checksum for part in (self._backbone, self._patch_model) if part is not None]
        self._descriptor_model = (settings.describer, models[0])
        self.name = f"{settings.describer}{' with patches' if settings.rerank else ''}, weights {'+'.join(models)}"
        """Equal wherever the features are, so a map can move between machines."""

    def descriptor_key(self, image: Picture) -> tuple:
        return "descriptor", self._descriptor_model, image.digest

    def describe(self, image: Picture) -> Features:
        rgb = cache(lambda: decode_usable(image))

        @cache
        def seen() -> Seen:
            assert self._patch_model is not None
            return self._patch_model.extract(rgb())

        def descriptor() -> np.ndarray:
            return (self._backbone.describe(rgb()) if self._backbone else pool_patches(seen().tokens)).astype(
                np.float16
            )

        found = self._cache(self.descriptor_key(image), descriptor)
        if self._patch_model is None or not self._keep_patches:
            return Features(found)
        return Features(
            found, self._cache(("patches", self._patch_model.checksum, image.digest), lambda: seen().patches)
        )

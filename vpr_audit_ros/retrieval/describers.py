"""From a keyframe's image to its features: a global descriptor, and patches for re-ranking."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from vpr_audit_ros.images.codec import Picture, decode_usable
from vpr_audit_ros.models.dino import Seen, load_patch_model, unit_rows
from vpr_audit_ros.models.onnx_graphs import Graph, Program
from vpr_audit_ros.retrieval.look_ahead import LookAhead
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Features

DIMENSION = 1024


@cache
def _projection(width: int) -> Program:
    """Not in NumPy, whose threads would go on spinning on the cores that the next keyframe needs."""
    graph = Graph({"tokens": (np.float32, (None, width))})
    # RandomState's stream is frozen, which stored maps rely on.
    return graph.compile(graph("MatMul", "tokens", np.random.RandomState(0).standard_normal((width, DIMENSION // 2))))


def pool_patches(tokens: np.ndarray) -> np.ndarray:
    """The patches' extent along fixed random directions. It needs no vocabulary, so nothing is fitted to a site."""
    (projected,) = _projection(tokens.shape[1])(tokens=unit_rows(tokens.astype(np.float32)))
    extent = np.concatenate([projected.max(0), -projected.min(0)])
    return unit_rows(extent - extent.mean())


class Describer:
    def __init__(self, settings: Settings, cache: Cache) -> None:
        self._cache, self._ahead = cache, LookAhead()
        self._keep_patches = settings.rerank
        self._backbone = None
        if settings.describer != "dinov2":
            from vpr_audit_ros.retrieval.backbones import Backbone  # late, as it needs torch

            self._backbone = Backbone(settings)
        self._patch_model = load_patch_model(settings) if settings.rerank or self._backbone is None else None
        models = [part.checksum for part in (self._backbone, self._patch_model) if part is not None]
        self._descriptor_model = (settings.describer, models[0])
        self.name = f"{settings.describer}{' with patches' if settings.rerank else ''}, weights {'+'.join(models)}"
        """It names the weights and not the device, so a map can move between machines."""

    def descriptor_key(self, image: Picture) -> tuple:
        return "descriptor", self._descriptor_model, image.digest

    def expect(self, images: Iterable[Picture]) -> None:
        """A hint at what describe() will be given next."""
        self._ahead.expect(images, self._describe)

    def describe(self, image: Picture) -> Features:
        return self._ahead.take(image) or self._describe(image)

    def _describe(self, image: Picture) -> Features:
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

"""Evidence for a pair that comes with no map and no route."""

import threading

import numpy as np
from cachetools import LRUCache

from vpr_audit_ros.images.codec import Picture, decode, pair_digest
from vpr_audit_ros.models.dino import load_patch_model
from vpr_audit_ros.retrieval.evidence import Context, weigh
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.masks import read_mask
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Evidence


class LonePairs:
    def __init__(self, settings: Settings, cache: Cache | None = None) -> None:
        self._cache = cache or Cache()
        self._ignored, self._model = read_mask(settings.mask), load_patch_model(settings)
        self._patches: LRUCache[str, np.ndarray] = LRUCache(256)
        self._lock = threading.Lock()
        self.version = self._model.checksum

    def key(self, query: Picture, reference: Picture) -> tuple:
        return "lone", self.version, self._ignored.tobytes(), query.digest, reference.digest

    def measure(self, query: Picture, reference: Picture) -> Evidence:
        return self._cache(self.key(query, reference), lambda: self._measure(query, reference))

    def _measure(self, query: Picture, reference: Picture) -> Evidence:
        patches = self._extract(query)
        return weigh(Context.lone(patches, self._extract(reference), self._ignored), 0, pair_digest(query, reference))

    def _extract(self, image: Picture) -> np.ndarray:
        with self._lock:
            if image.digest not in self._patches:
                self._patches[image.digest] = self._model.extract(decode(image)).patches
            return self._patches[image.digest]

"""Exact nearest-neighbour search over the keyframes' descriptors, at half precision."""

import faiss
import numpy as np

_BLOCK = 8192


class DescriptorIndex:
    """Kept in blocks, so that growing never copies the whole index."""

    def __init__(self) -> None:
        self._blocks: list[faiss.Index] = []
        self._rows = np.empty(0, int)

    def add(self, descriptors: np.ndarray, rows: np.ndarray) -> None:
        if not self._blocks or self._blocks[-1].ntotal >= _BLOCK:
            kind = faiss.ScalarQuantizer.QT_fp16
            self._blocks.append(faiss.IndexScalarQuantizer(descriptors.shape[1], kind, faiss.METRIC_INNER_PRODUCT))
        self._blocks[-1].add(descriptors.astype(np.float32))
        self._rows = np.append(self._rows, rows)

    def remove(self, rows: list[int]) -> None:
        is_gone, start = np.isin(self._rows, rows), 0
        for block in self._blocks:
            places, start = np.flatnonzero(is_gone[start : start + block.ntotal]), start + block.ntotal
            if len(places):
                block.remove_ids(places)
        self._blocks, self._rows = [block for block in self._blocks if block.ntotal], self._rows[~is_gone]

    def search(self, queries: np.ndarray, count: int) -> np.ndarray:
        """For each query, the rows of the `count` most similar descriptors, best first."""
        queries = queries.astype(np.float32)
        heap, start = faiss.ResultHeap(len(queries), count, keep_max=True), 0
        for block in self._blocks:
            if len(queries) == 1:
                similarities, places = block.search(queries, count)
            else:  # a matrix product is far quicker for many queries
                similarities, places = faiss.knn(queries, block.reconstruct_n(), count, faiss.METRIC_INNER_PRODUCT)
            heap.add_result(similarities, places + start)
            start += block.ntotal
        heap.finalize()
        return self._rows[heap.I[:, :start]]

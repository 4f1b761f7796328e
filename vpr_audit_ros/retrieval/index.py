"""Exact nearest-neighbour search over the keyframes' descriptors, at half precision."""

import faiss
import numpy as np
import torch

from vpr_audit_ros.models.cpu_kernels import quick_linear

_BLOCK = 8192


class DescriptorIndex:
    """Kept in blocks, so that growing never copies the whole index."""

    def __init__(self) -> None:
        self._blocks: list[faiss.Index] = []

    def add(self, descriptors: np.ndarray) -> None:
        if not self._blocks or self._blocks[-1].ntotal >= _BLOCK:
            kind = faiss.ScalarQuantizer.QT_fp16
            self._blocks.append(faiss.IndexScalarQuantizer(descriptors.shape[1], kind, faiss.METRIC_INNER_PRODUCT))
        self._blocks[-1].add(descriptors.astype(np.float32))

    def search(self, queries: np.ndarray, count: int) -> np.ndarray:
        """For each query, the rows of the `count` most similar descriptors, best first."""
        queries = queries.astype(np.float32)
        heap, start = faiss.ResultHeap(len(queries), count, keep_max=True), 0
        for block in self._blocks:
            if len(queries) == 1:
                similarities, rows = block.search(queries, count)
            else:  # a matrix product is far quicker for many queries
                table = quick_linear(torch.from_numpy(queries), torch.from_numpy(block.reconstruct_n()))
                similarities, rows = (part.numpy() for part in table.topk(min(count, block.ntotal)))
            heap.add_result(similarities, rows + start)
            start += block.ntotal
        heap.finalize()
        return heap.I[:, :start]

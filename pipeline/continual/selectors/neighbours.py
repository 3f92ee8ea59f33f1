"""Finding the nearest of many vectors."""

import math

import numpy as np
import torch
from torch import Tensor

_VECTORS_PER_PASS = 2**14  # keeps the table of distances in the cache
_MOST_FOR_FULL_SEARCH = 2**16
_CELLS_SEARCHED = 6


class FullSearch:
    def __init__(self, vectors: Tensor) -> None:
        self._chunks = [(chunk, chunk.square().sum(1)) for chunk in vectors.split(_VECTORS_PER_PASS)]

    def nearest(self, queries: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the position of each query's nearest vector, and the distance to it."""
        squares, positions = [], []
        for index, (vectors, norms) in enumerate(self._chunks):
            partial = torch.addmm(norms, queries, vectors.T, alpha=-2).cpu().numpy()
            nearest = partial.argmin(1)  # NumPy's is vectorised; torch's is several times slower on a CPU
            squares.append(partial[np.arange(len(nearest)), nearest])
            positions.append(nearest + index * _VECTORS_PER_PASS)
        best = np.argmin(squares, axis=0), np.arange(len(queries))
        square = np.stack(squares)[best] + queries.square().sum(1).cpu().numpy()
        return np.stack(positions)[best], np.sqrt(square.clip(0))


class CellSearch:
    """Sorts N vectors into cells around sqrt(N) of them, and searches only the cells nearest a query."""

    def __init__(self, vectors: Tensor) -> None:
        drawn = np.random.default_rng(0).choice(len(vectors), math.isqrt(len(vectors)), replace=False)
        centres = vectors[drawn]
        search = FullSearch(centres)
        cells = np.concatenate([search.nearest(chunk)[0] for chunk in vectors.split(1024)])
        self._order = np.argsort(cells, kind="stable")
        used, firsts = np.unique(cells[self._order], return_index=True)  # of equal centres, one gets all
        self._centres, self._bounds = centres[used], [*firsts.tolist(), len(vectors)]
        self._vectors = vectors.cpu().numpy()[self._order]
        self._half_norms = np.square(self._vectors).sum(1) / 2

    def nearest(self, queries: Tensor) -> tuple[np.ndarray, np.ndarray]:
        count, points = min(_CELLS_SEARCHED, len(self._centres)), queries.cpu().numpy()
        near = torch.cdist(queries, self._centres).topk(count, largest=False).indices.tolist()
        found = [
            min(self._in_cell(point, cell) for cell in cells)[1]
            for point, cells in zip(points, near, strict=True)
        ]
        return self._order[found], np.linalg.norm(self._vectors[found] - points, axis=1)

    def _in_cell(self, point: np.ndarray, cell: int) -> tuple[float, int]:
        first, end = self._bounds[cell : cell + 2]
        partial = self._half_norms[first:end] - self._vectors[first:end] @ point
        best = int(partial.argmin())
        return partial[best], first + best


def search_over(vectors: Tensor) -> FullSearch | CellSearch:
    return FullSearch(vectors) if len(vectors) <= _MOST_FOR_FULL_SEARCH else CellSearch(vectors)

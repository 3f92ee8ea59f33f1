"""Reading rows of an array that may be a memory-mapped file, without the file piling up in memory."""

import mmap

import numpy as np

_ROWS_PER_RELEASE = 32  # the system may map megabytes around each row that is touched


def mapping_of(array: np.ndarray) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None


def take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `array[rows]`, and give mapped pages back to the system so that the process stays small."""
    mapping = mapping_of(array)
    if mapping is None or not hasattr(mmap, "MADV_DONTNEED"):
        return array[rows]
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    step = len(rows) if (np.diff(rows) == 1).all() else _ROWS_PER_RELEASE
    for start in range(0, len(rows), max(step, 1)):
        taken[start : start + step] = array[rows[start : start + step]]
        mapping.madvise(mmap.MADV_DONTNEED)
    return taken

"""Arithmetic on vectors, for compiled loops. NumPy's own would allocate, or call BLAS."""

from __future__ import annotations

import numpy as np

from posterity.native import native_inner


@native_inner
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Over the length of the shorter."""
    total = 0.0
    for i in range(min(len(a), len(b))):
        total += a[i] * b[i]
    return total


@native_inner
def blend(vector: np.ndarray, kept: float, other: np.ndarray, factor: float) -> None:
    """vector = kept * vector + factor * other, over the length of the shorter. A `kept` of 0 also clears NaN."""
    for i in range(min(len(vector), len(other))):
        vector[i] = factor * other[i] + (kept * vector[i] if kept else 0.0)

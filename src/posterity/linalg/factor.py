"""A factored matrix: its log determinant, solves, draws and selected inverse."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from posterity.linalg import columns
from posterity.linalg.layout import FactorLayout


class Factor(ABC):
    """The Cholesky factor of a matrix A. It never changes, so threads may share it."""

    def __init__(self, size: int, log_determinant: float) -> None:
        self.size = size
        self.log_determinant = log_determinant

    @abstractmethod
    def solve(self, b: np.ndarray) -> np.ndarray:
        """A⁻¹ times a vector, or times each row of a matrix."""

    @abstractmethod
    def correlate(self, z: np.ndarray) -> np.ndarray:
        """Map a vector of standard normals, or each row of a matrix of them, to a draw with covariance A⁻¹."""

    @abstractmethod
    def whiten(self, b: np.ndarray) -> np.ndarray:
        """The transpose of `correlate`: it maps a draw with covariance A to standard normals."""

    @abstractmethod
    def selected_inverse(self) -> np.ndarray:
        """The entries of A⁻¹ that are in the pattern, laid out as the values of A were."""

    @property
    @abstractmethod
    def entries(self) -> np.ndarray:
        """All its numbers. A weighted mean of those of several factors of one pattern also makes a factor."""

    @abstractmethod
    def with_entries(self, entries: np.ndarray) -> Factor | None:
        """The factor of the same pattern that has these `entries`, or None if its determinant is not finite."""

    def _checked(self, vectors: np.ndarray) -> np.ndarray:
        vectors = np.asarray(vectors, dtype=np.float64)
        if vectors.ndim not in (1, 2) or vectors.shape[-1] != self.size:
            raise ValueError(f"Expected shape ({self.size},) or (k, {self.size}), not {vectors.shape}.")
        return vectors


class DiagonalFactor(Factor):
    """The factor of a diagonal matrix, which needs no compiled code."""

    def __init__(self, variances: np.ndarray, log_determinant: float) -> None:
        super().__init__(len(variances), log_determinant)
        self._variances = variances

    @classmethod
    def of(cls, values: np.ndarray) -> DiagonalFactor | None:
        with np.errstate(all="ignore"):
            work = np.log(values)
            log_determinant = float(work.sum())
            return cls(np.reciprocal(values, out=work), log_determinant) if math.isfinite(log_determinant) else None

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._checked(b) * self._variances

    def correlate(self, z: np.ndarray) -> np.ndarray:
        return self._checked(z) * np.sqrt(self._variances)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        return self.correlate(b)

    def selected_inverse(self) -> np.ndarray:
        return self._variances.copy()

    @property
    def entries(self) -> np.ndarray:
        return self._variances

    def with_entries(self, entries: np.ndarray) -> DiagonalFactor | None:
        return self.of(1 / entries)


class SparseFactor(Factor):
    """Sparse columns, followed by a dense block if the layout has one."""

    def __init__(self, layout: FactorLayout, storage: np.ndarray, log_determinant: float) -> None:
        super().__init__(len(layout.order), log_determinant)
        self._layout = layout
        self._storage = storage

    @classmethod
    def of(cls, layout: FactorLayout, values: np.ndarray) -> SparseFactor | None:
        storage, work = np.zeros(layout.length), np.empty(len(layout.order))
        if not columns.eliminate(*_indices(layout), values, storage, work, _scratch(layout)):
            return None
        if layout.dense_size:
            from posterity.linalg import dense

            if not dense.factor(layout.dense_block(storage)):
                return None
        return cls._stored(layout, storage)

    @classmethod
    def _stored(cls, layout: FactorLayout, storage: np.ndarray) -> SparseFactor | None:
        log_determinant = float(np.log(storage[: layout.sparse_size]).sum())
        if layout.dense_size:
            log_determinant += 2.0 * float(np.log(layout.dense_block(storage).diagonal()).sum())
        # A NaN or infinity anywhere in the matrix reaches some pivot, and so the determinant.
        return cls(layout, storage, log_determinant) if math.isfinite(log_determinant) else None

    @property
    def entries(self) -> np.ndarray:
        return self._storage

    def with_entries(self, entries: np.ndarray) -> SparseFactor | None:
        return self._stored(self._layout, entries)

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._substitute_back(self._substitute_forward(self._checked(b))).reshape(np.shape(b))

    def correlate(self, z: np.ndarray) -> np.ndarray:
        layout, z = self._layout, self._checked(z)
        vectors = z.reshape(-1, self.size).take(layout.order, axis=1)
        vectors[:, : layout.sparse_size] /= self._root_pivots
        return self._substitute_back(vectors).reshape(z.shape)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        vectors = self._substitute_forward(self._checked(b))
        vectors[:, : self._layout.sparse_size] *= self._root_pivots
        return vectors.take(self._layout.places, axis=1).reshape(np.shape(b))

    def selected_inverse(self) -> np.ndarray:
        layout = self._layout
        inverse, values = np.zeros(layout.length + self.size), np.empty(len(layout.value_positions))
        if layout.dense_size:
            from posterity.linalg import dense

            dense.invert(layout.dense_block(self._storage), layout.dense_block(inverse[: layout.length]))
        columns.invert(*_indices(layout), self._storage, inverse, values, _scratch(layout))
        return values

    @cached_property
    def _root_pivots(self) -> np.ndarray:
        return np.sqrt(self._storage[: self._layout.sparse_size])

    def _solve_dense(self, vectors: np.ndarray, *, transposed: bool) -> None:
        if self._layout.dense_size and len(vectors):
            from posterity.linalg import dense

            tails = vectors[:, self._layout.sparse_size :]
            tails[...] = dense.solve(self._layout.dense_block(self._storage), tails, transposed=transposed)

    def _substitute_forward(self, b: np.ndarray) -> np.ndarray:
        layout = self._layout
        vectors = b.reshape(-1, self.size).take(layout.order, axis=1)
        columns.forward(layout.starts, layout.rows, layout.ends, self._storage, vectors, _scratch(layout))
        self._solve_dense(vectors, transposed=False)
        return vectors

    def _substitute_back(self, vectors: np.ndarray) -> np.ndarray:
        layout = self._layout
        self._solve_dense(vectors, transposed=True)
        columns.backward(layout.starts, layout.rows, layout.ends, self._storage, vectors, _scratch(layout))
        return vectors.take(layout.places, axis=1)


def _scratch(layout: FactorLayout) -> np.ndarray:
    return np.empty(len(layout.order))


def _indices(
    layout: FactorLayout,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return (
        layout.starts,
        layout.rows,
        layout.ends,
        layout.row_starts,
        layout.row_columns,
        layout.row_positions,
        layout.value_positions,
    )

"""A field's maps by interpolation in θ, which spares most factorisations.

Any invertible map gives exact draws, so long as it depends on θ alone. So the precision is factored only at the
points of a lattice, each when it is first needed. Between them, the entries of the map are weighted means of those at
the corners of a simplex, in Kuhn's triangulation. Such a mean of triangular factors is triangular too, and its
diagonal is positive.
"""

from __future__ import annotations

import math

import numpy as np

from posterity.compiler.kernel import Workspace
from posterity.inference.transforms.field import FactoredMap, Field, FieldMap

_REACH = 3.5  # posterior sds of θ. Few proposals lie further out, and each gets a factorisation of its own
_SPACINGS = (2.0, 1.4, 1.0, 0.7, 0.5, 0.35, 0.25, 0.125)  # in those sds
_FEW_POINTS = 60  # so many cost little beside a run, so no coarser lattice is tried
_MOST_POINTS, _MOST_BYTES = 1000, 2**29
_LARGEST_ERROR = 0.3  # as a length in z, which is about the noise that it adds to the log density


class Lattice:
    """With no `spacing`, every θ gets a factorisation. Threads may share it."""

    def __init__(self, field: Field, spacing: float | None) -> None:
        self._field, self.spacing = field, spacing
        self._centre, self._whitening = field.reference[field.hyper], np.linalg.inv(field.hyper_root)
        self._edges = (spacing or 0.0) * field.hyper_root  # each column leads from a point to a neighbour
        self._points: dict[tuple[int, ...], list[np.ndarray]] = {}
        self._room = _room(field)

    def map_at(self, hyper: np.ndarray, density: Workspace, curvature: Workspace) -> FieldMap:
        whitened = self._whitening @ (hyper - self._centre)
        if self.spacing and whitened @ whitened < _REACH**2:
            corners, weights = _simplex(whitened / self.spacing)
            points = [self._point(corner, density, curvature) for corner in corners]
            entries, *others = (_weighted_sum(weights, parts) for parts in zip(*points, strict=True))
            if factor := self._field.point.factor.with_entries(entries):
                return FieldMap(self._field, self._field.reference_at(hyper), factor, *others)
        return FactoredMap(self._field, hyper, density, curvature)

    def _point(self, corner: tuple[int, ...], density: Workspace, curvature: Workspace) -> list[np.ndarray]:
        if corner in self._points:
            return self._points[corner]
        own = FactoredMap(self._field, self._centre + self._edges @ corner, density, curvature)
        # Single precision halves the memory, and its error is far below that of interpolation.
        parts = [own.factor.entries.astype(np.float32), own.border, own.root, own.offset]
        if len(self._points) < self._room:
            self._points[corner] = parts
        return parts


def _simplex(place: np.ndarray) -> tuple[list[tuple[int, ...]], list[float]]:
    """The corners of the simplex of whole numbers that holds `place`, and the weights that make it their mean."""
    corner = [math.floor(x) for x in place]
    fractions = sorted(((float(x - low), axis) for axis, (x, low) in enumerate(zip(place, corner, strict=True))))
    corners, weights, above = [tuple(corner)], [], 1.0
    for fraction, axis in reversed(fractions):
        corner[axis] += 1
        corners.append(tuple(corner))
        weights.append(above - fraction)
        above = fraction
    return corners, [*weights, above]


def _weighted_sum(weights: list[float], parts: tuple[np.ndarray, ...]) -> np.ndarray:
    total = weights[0] * parts[0]
    for weight, part in zip(weights[1:], parts[1:], strict=True):
        total += weight * part
    return total.astype(float, copy=False)


def _room(field: Field) -> int:
    """How many points may be kept."""
    each = field.point.factor.entries.nbytes // 2 + 8 * field.size * (1 + len(field.coefficients))
    return _MOST_BYTES // each


def _points_in_reach(field: Field, spacing: float) -> float:
    size = len(field.hyper)
    unit_ball = math.pi ** (size / 2) / math.gamma(size / 2 + 1)
    return unit_ball * (_REACH / spacing + 0.5) ** size


def _error(lattice: Lattice, field: Field, spacing: float) -> float:
    """How far interpolation moves a typical z, in the middle of the cells on either side of the centre."""
    density, curvature = field.space.gradient_kernel.workspace(), field.curvature.workspace()
    z, errors = np.random.default_rng(0).standard_normal(field.size), []
    for side in (-0.5, 0.5):
        hyper = field.reference[field.hyper] + side * spacing * field.hyper_root.sum(axis=1)
        position = lattice.map_at(hyper, density, curvature).position(z)
        errors.append(np.linalg.norm(FactoredMap(field, hyper, density, curvature).z_at(position) - z))
    return float(np.mean(errors))


def lattice_for(field: Field) -> Lattice:
    """One with a small error and not many points; or with none, if there is no such lattice."""
    most = min(_MOST_POINTS, _room(field)) if len(field.hyper) else 0
    spacings = [spacing for spacing in _SPACINGS if _points_in_reach(field, spacing) <= most]
    cheap = [spacing for spacing in spacings if _points_in_reach(field, spacing) <= _FEW_POINTS]
    error, tried = 0.0, 1.0
    for spacing in spacings[max(len(cheap) - 1, 0) :]:
        # The error goes as the square of the spacing, so one trial rules out others.
        if error * (spacing / tried) ** 2 < _LARGEST_ERROR:
            lattice = Lattice(field, spacing)
            with np.errstate(all="ignore"):
                error, tried = _error(lattice, field, spacing), spacing
            if error < _LARGEST_ERROR:
                return lattice
    return Lattice(field, None)

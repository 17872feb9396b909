"""Which globals may be far from normal, and the curvature along the others, which needs no new factorisation."""

from __future__ import annotations

import math

import numpy as np

from posterity import graph as g
from posterity.inference.laplace.marginal import Laplace, Point, derivatives_along
from posterity.inference.optimise.gradient import Curvature, WithGradient
from posterity.inference.optimise.mode import Mode
from posterity.structure.space import pack
from posterity.thresholds import THRESHOLDS

_STEP = 1e-4  # of the finite differences, in posterior sds
_PROBE, _LONGEST_PROBE = 0.01, 0.5  # the same for those of the whole approximation
_CHECKS, _CLOSE = 2, 0.02  # directions, and the share by which the curvature along each may be off


def hyperparameters(laplace: Laplace) -> np.ndarray:
    """Which coordinates are the approximation's hyperparameters, or set the scale of a Gaussian likelihood."""
    arrays = set(laplace.arrays)
    precisions = [entry.rows for entry in laplace.likelihood_entries if arrays.isdisjoint(g.inputs_of(entry.rows))]
    chosen = laplace.hyperparameters.union(g.inputs_of(*g.substitute(precisions, laplace.natural)))
    return pack(np.full(free.size, free in chosen) for free in laplace.variables).astype(bool)


def curvature_along(laplace: Laplace, point: Point, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along rows of `axes`: minus the joint density's Hessian with the effects following, and how they follow."""
    slopes = laplace.joint_slopes
    slopes.inputs[1][:] = point.effects
    changes = derivatives_along(lambda position: pack(slopes(position)), point.position, axes, _STEP)
    own, mixed = np.split(changes, [laplace.size], axis=1)
    drift = point.factor.solve(mixed) if mixed.size else mixed
    schur = -(own @ axes.T + drift @ mixed.T)
    return (schur + schur.T) / 2, drift


def whitened_axes(laplace: Laplace, point: Point, axes: np.ndarray) -> np.ndarray | None:
    """Rows that span the same space as `axes`, and have the identity as that curvature. None if there is no top."""
    curvature = curvature_along(laplace, point, axes)[0]
    if not np.isfinite(curvature).all() or not (curvature.diagonal() > 0).all():
        return None
    sizes = np.sqrt(curvature.diagonal())
    values, vectors = np.linalg.eigh(curvature / np.outer(sizes, sizes))
    return (vectors / np.sqrt(values)).T / sizes @ axes if (values > 0).all() else None


class ManyCoefficients(WithGradient):
    """An optimiser that takes the coefficients' curvature from `curvature_along`, at a fraction of the passes.

    That leaves out the log determinant's share, so it is checked along a few directions, and given up if it misses.
    """

    def __init__(self, laplace: Laplace) -> None:
        super().__init__(laplace.objective)
        self._laplace, self._hyper = laplace, hyperparameters(laplace)

    def curvature(self, at: Mode) -> Curvature:
        root = self._quick_root(at)
        return super().curvature(at) if root is None else Curvature(Mode(at.position, at.value, at.gradient, root), 1.0)

    def _quick_root(self, at: Mode) -> np.ndarray | None:
        laplace, hyper = self._laplace, self._hyper
        steps, point = np.diag(np.linalg.norm(at.root, axis=1)), laplace.at(at.position)
        axes = whitened_axes(laplace, point, steps[~hyper]) if point else None
        if axes is None:
            return None
        mixes = np.random.default_rng(0).choice([-1.0, 1.0], (_CHECKS, len(axes))) / math.sqrt(len(axes))
        probes = np.concatenate([mixes @ axes, steps[hyper]])
        basis = np.concatenate([axes, steps[hyper]])
        measured = -derivatives_along(lambda x: laplace.objective(x)[1], at.position, probes, _PROBE) @ basis.T
        if not (np.linalg.norm(measured[:_CHECKS, : len(axes)] - mixes, axis=1) < _CLOSE).all():
            return None
        hessian = np.eye(len(basis))
        hessian[len(axes) :] = measured[_CHECKS:]  # only its lower triangle is read
        try:
            root = np.linalg.solve(np.linalg.cholesky(hessian), basis).T
        except np.linalg.LinAlgError:
            return None
        # A long probe has measured more than the curvature.
        lengths = np.sqrt(hessian.diagonal())
        return root if np.isfinite(root).all() and (_PROBE * lengths < _LONGEST_PROBE).all() else None


def optimiser_for(laplace: Laplace) -> WithGradient:
    """For the approximation's own `objective`."""
    is_plain = type(laplace) is Laplace and bool(laplace.arrays)
    fewest = THRESHOLDS.fewest_dense_coefficients
    if is_plain and laplace.size >= fewest and (~hyperparameters(laplace)).sum() >= fewest:
        return ManyCoefficients(laplace)
    return WithGradient(laplace.objective)

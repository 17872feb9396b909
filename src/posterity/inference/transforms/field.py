"""Standardised coordinates for effects with any sparse precision.

The hyperparameters θ are the few globals that shape the precision. The rest, y, is coefficients and effects.
With P(θ) minus the Hessian and b(θ) the gradient, both taken at one fixed y₀,

    y = y₀ + P⁻¹ b + T z,     T Tᵀ = P⁻¹

which costs one sparse factorisation for each θ, unless `field_lattice` can interpolate it. It is a bijection whatever
P and b are, so draws are exact.
"""

from __future__ import annotations

import numpy as np

from posterity import graph as g
from posterity.compiler.kernel import Kernel, Workspace
from posterity.inference.laplace.joint import Joint
from posterity.inference.obstacles import Cause, Obstacle
from posterity.inference.starts import Values
from posterity.inference.transforms.base import dispersed_start
from posterity.linalg import Factor
from posterity.problems import Problem
from posterity.structure.space import Space, free_values, pack
from posterity.thresholds import THRESHOLDS


class Field:
    """What all chains share. Making one raises an `Obstacle` if these coordinates would not pay.

    A position in `space` is the globals' free values and then the effects. A chain holds θ and then z, which is what
    `start` gives, and a `FieldMap` leads from one to the other.
    """

    def __init__(self, joint: Joint) -> None:
        self.laplace, self.point = laplace, point = joint.laplace, joint.point
        structure, self.globals, self.model = laplace.structure, laplace.size, laplace.posterior.model
        factors = [factor for effect in structure.effects for factor in effect.factors]
        shaping = g.inputs_of(
            joint.scale, *joint.in_outer([*factors, *(entry.rows for entry in laplace.prior_entries)])
        )
        self._shaping = [x for x in laplace.variables if x in shaping or (x in joint.hyperparameters and x.size == 1)]
        is_hyper = pack(np.full(x.size, x in self._shaping) for x in laplace.variables)
        self.hyper, self.coefficients = np.flatnonzero(is_hyper), np.flatnonzero(is_hyper == 0)
        self.hyper_root = np.linalg.qr(joint.root[self.hyper].T).R.T
        self.steps = joint.steps()[self.coefficients]
        self.reference = np.concatenate([point.position, point.effects])
        self.size = len(self.coefficients) + len(point.effects)
        most_hyper, most_coefficients = THRESHOLDS.most_field_hyperparameters, THRESHOLDS.most_field_coefficients
        if len(self.hyper) > most_hyper or len(self.coefficients) > most_coefficients:
            raise Obstacle(
                Cause.TOO_MANY_GLOBALS,
                f"beside its fields it has over {most_hyper} hyperparameters or over {most_coefficients} coefficients",
            )
        self._compile()

    def _compile(self) -> None:
        laplace, point, structure = self.laplace, self.point, self.laplace.structure
        total = laplace.posterior.total(structure.pieces)
        total, *uncentred = g.substitute([total, *structure.uncentred.values()], laplace.natural)
        natural = laplace.natural | dict(zip(structure.uncentred, uncentred, strict=True))
        total = total + g.substitute([laplace.posterior.correction], natural)[0]
        stated = laplace.posterior.as_stated(natural)
        self.space = Space(tuple(laplace.variables), tuple(laplace.arrays), stated, total + laplace.log_jacobian)
        fixed = {
            x: g.constant(value) for x, value in self.space.unpack(self.reference).items() if x not in self._shaping
        }
        values = g.substitute(
            laplace.hessian.values(laplace.prior_entries + laplace.likelihood_entries), laplace.natural
        )
        self.curvature = Kernel([self._shaping], [g.substitute(values, fixed)])
        # A skewed likelihood puts the mean away from the mode, so b is the gradient averaged over the effects' spread.
        weights = laplace.trace_weights(point)
        averaged = pack([laplace.expected(point.position, point.effects, weights)[1], laplace.pull(point, weights)])
        density = self.space.gradient_kernel.workspace()
        self.skew = averaged - density(self.reference)[1]
        slopes = g.gradient(total, [x for x in laplace.variables if x not in self._shaping])
        self._rows: np.ndarray | None = None
        if set(self._shaping).isdisjoint(g.inputs_of(*slopes)):
            self._rows = self.slope_and_rows(self.reference, density)[1]

    def reference_at(self, hyper: np.ndarray) -> np.ndarray:
        position = self.reference.copy()
        position[self.hyper] = hyper
        return position

    def slope_and_rows(self, origin: np.ndarray, density: Workspace) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the coefficients' rows of minus the Hessian, which often do not depend on θ."""
        slope = density(origin)[1].copy()
        if self._rows is not None:
            return slope, self._rows
        rows = np.empty((len(self.steps), len(origin)))
        for row, place, step in zip(rows, self.coefficients, self.steps, strict=True):
            density.inputs[0][place] += step
            row[:] = (slope - density()[1]) / step
            density.inputs[0][place] = origin[place]
        return slope, rows

    def start(self, chain: int, given: Values, rng: np.random.Generator) -> np.ndarray:
        density, curvature = self.space.gradient_kernel.workspace(), self.curvature.workspace()

        def map_at(hyper: np.ndarray) -> FactoredMap:
            return FactoredMap(self, hyper, density, curvature)

        def draw(dispersion: float) -> np.ndarray:
            hyper = self.reference[self.hyper] + dispersion * self.hyper_root @ rng.standard_normal(len(self.hyper))
            z = min(dispersion, 1) * rng.standard_normal(self.size)
            if given:
                hyper = self.moved_to(map_at(hyper).position(z), given)[self.hyper]
                moved = map_at(hyper)
                z = moved.z_at(self.moved_to(moved.position(z), given))
            return np.concatenate([hyper, z])

        def log_density(start: np.ndarray) -> float:
            hyper, z = np.split(start, [len(self.hyper)])
            own = map_at(hyper)
            return float(density(own.position(z))[0][0]) + own.log_jacobian

        return dispersed_start(draw, log_density)

    def problems(self, chains: int) -> list[Problem]:
        return []

    def moved_to(self, position: np.ndarray, given: Values) -> np.ndarray:
        """A position with some parameters set to the natural values given."""
        laplace, current = self.laplace, self.space.unpack(position)
        fallback = {parameter: current[free] for parameter, free in laplace.free.items()}
        parts = [pack(free_values(laplace.structure.globals, given, fallback).values())]
        wanted = laplace.structure.effects_at(laplace.natural_at(parts[0]), given)
        parts += [np.where(np.isnan(x), current[array], x) for array, x in zip(laplace.arrays, wanted, strict=True)]
        return pack(parts)


class FieldMap:
    """The map between z and positions for one θ. The coefficients are eliminated last, as a small dense block.

    `origin` is the field's reference at θ. `factor` is that of the effects' precision, `border` joins the coefficients
    to it, and `root` is theirs. `offset` is added to z.
    """

    def __init__(
        self, field: Field, origin: np.ndarray, factor: Factor, border: np.ndarray, root: np.ndarray, offset: np.ndarray
    ) -> None:
        self._field, self.hyper, self._origin = field, origin[field.hyper], origin
        self.factor, self.border, self.root, self.offset = factor, border, root, offset
        self.log_jacobian = float(np.linalg.slogdet(root)[1]) - 0.5 * factor.log_determinant

    def position(self, z: np.ndarray) -> np.ndarray:
        field, count, shifted, position = self._field, len(self.root), z + self.offset, self._origin.copy()
        change = self.root @ shifted[:count]
        position[field.coefficients] += change
        position[field.globals :] += self.factor.correlate(shifted[count:] - change @ self.border)
        return position

    def pull(self, slope: np.ndarray) -> np.ndarray:
        """From a gradient with respect to the position, that with respect to z."""
        effects = self.factor.whiten(slope[self._field.globals :])
        return np.concatenate([(slope[self._field.coefficients] - self.border @ effects) @ self.root, effects])


class FactoredMap(FieldMap):
    """The map that comes from factoring the precision at θ."""

    def __init__(self, field: Field, hyper: np.ndarray, density: Workspace, curvature: Workspace) -> None:
        self._values, factor = _positive_factor(field, curvature(hyper)[0].copy())
        origin = field.reference_at(hyper)
        slope, rows = field.slope_and_rows(origin, density)
        if not np.abs(rows).sum() + np.abs(slope).sum() < 1e100:  # far out in θ, where any finite map will do
            slope, rows = np.zeros_like(slope), np.zeros_like(rows)
        border = factor.whiten(rows[:, field.globals :])
        rest = rows[:, field.coefficients] - border @ border.T
        # In units of the steps, which are all the same small part of an sd, so that one floor suits every eigenvalue.
        sizes, axes = np.linalg.eigh(rest * field.steps * field.steps[:, None])
        sizes = np.maximum(np.abs(sizes), 1e-15)
        root = field.steps[:, None] * (axes / np.sqrt(sizes)) @ axes.T  # symmetric, so it is continuous in θ
        super().__init__(field, origin, factor, border, root, np.zeros(0))
        self.offset = self.pull(slope + field.skew)

    def z_at(self, position: np.ndarray) -> np.ndarray:
        field, moved = self._field, position - self._origin
        change, pushed = moved[field.coefficients], field.laplace.hessian.times(self._values, moved[field.globals :])
        effects = self.factor.whiten(pushed) + change @ self.border
        return np.concatenate([np.linalg.solve(self.root, change), effects]) - self.offset


def _positive_factor(field: Field, values: np.ndarray) -> tuple[np.ndarray, Factor]:
    """A precision and its factor. Where the likelihood curves the wrong way, the diagonal is made heavier.

    Failing that, they are those at the mode.
    """
    size = field.laplace.hessian.size
    diagonal = np.abs(values[:size])
    for extra in (0, 0.02, 0.2, 2):
        values[:size] = diagonal * (1 + extra)
        if factor := field.laplace.pattern.factor(values):
            return values, factor
    return field.point.precision, field.point.factor

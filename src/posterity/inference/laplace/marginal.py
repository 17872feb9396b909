"""The Laplace approximation to the marginal posterior of the globals, with its exact gradient.

With x̂(g) the mode of the effects and H minus the Hessian there,

    log p(g) ≈ L(x̂, g) − ½ log |H(x̂, g)| + ½ n log 2π.

Its gradient takes two runs of one kernel, which differentiates L − ½ tr(Σ H) + vᵀ ∂L/∂x with Σ = H⁻¹ held fixed.
The first run, with v = 0, gives the slope t along x. The second, with v = H⁻¹ t, adds what x̂ moving with g does.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity import graph as g
from posterity.compiler.kernel import Tiered, tiered
from posterity.graph import Node
from posterity.graph.analysis.cost import cost
from posterity.graph.node import spans_of
from posterity.inference.laplace.crossed import CrossedPattern
from posterity.inference.obstacles import Cause, Obstacle
from posterity.inference.optimise.mode import Mode
from posterity.linalg import Factor, Pattern
from posterity.structure.effects import Structure
from posterity.structure.hessian import Hessian, hessian_entries
from posterity.structure.posterior import Posterior
from posterity.structure.space import constrained, pack, unpack
from posterity.thresholds import THRESHOLDS

_MOST_STEPS = 100
_CONVERGED = 1e-9  # the squared length of a Newton step, in posterior sds
_PYTHON_CALL = 25_000  # the work of the interpreter around each call of a kernel
_NEAR = 1e-3  # below it, a step is taken on trust: rounding may hide what it gains


@dataclass(frozen=True)
class Point:
    """The approximation at one position of the globals."""

    position: np.ndarray
    value: float
    effects: np.ndarray  # their mode
    precision: np.ndarray  # the values of H
    factor: Factor


def derivatives_along(
    function: Callable[[np.ndarray], np.ndarray], position: np.ndarray, directions: np.ndarray, step: float
) -> np.ndarray:
    """A row for each direction, by finite differences. Where the directions are many, those take only one side."""
    is_central = len(directions) < THRESHOLDS.fewest_dense_coefficients
    here = function(position).copy()
    changes = np.empty((len(directions), len(here)))
    for change, direction in zip(changes, directions, strict=True):
        change[:] = function(position + step * direction)
        change -= function(position - step * direction) if is_central else here
    return changes / (2 * step if is_central else step)


class Laplace:
    """Positions are the globals' unconstrained values, end to end. One thread at a time may use an instance.

    Without `jacobian`, the density is that of the globals' natural values, as maximum likelihood needs. A `pattern`
    is a class that takes the Hessian and the effects, and has another way to factor H.
    """

    def __init__(self, posterior: Posterior, structure: Structure, jacobian: bool = True, pattern: Any = None) -> None:
        self.posterior, self.structure = posterior, structure
        self.free, self.natural, self.log_jacobian = constrained(structure.globals)
        self.variables, self.arrays = list(self.free.values()), structure.arrays
        self.size = sum(variable.size for variable in self.variables)
        self.is_unbounded = pack(np.full(x.size, p.constraint.unbounded) for p, x in self.free.items()) > 0
        # The entries are in terms of the globals' natural values.
        self.prior_entries = hessian_entries(map(posterior.arranged, structure.prior), self.arrays)
        likelihood = map(posterior.arranged, structure.likelihood)
        self.likelihood_entries = hessian_entries(likelihood, self.arrays, self._multiplied())
        self.hessian = Hessian(self.arrays, self.prior_entries + self.likelihood_entries)
        hessian = self.hessian
        self.pattern = (
            pattern(hessian, self.arrays) if pattern else Pattern(hessian.size, hessian.rows, hessian.columns)
        )
        joint = posterior.total([*structure.prior, *structure.likelihood])
        entries = self.hessian.values(self.prior_entries + self.likelihood_entries)
        joint, *self._entries = g.substitute([joint, *entries], self.natural)
        self.joint = joint + self.log_jacobian if jacobian else joint
        self._slopes = g.gradient(self.joint, self.arrays)
        self._gradient_work = cost([self.joint, *self._slopes]) * (1 if self.arrays else 2)
        self._last: Point | None = None
        self.first_effects = np.zeros(self.hessian.size)  # where the search for their mode begins
        # The search from the centre of the priors, which several steps of a fit need: its start, and the mode.
        self.central: tuple[list[np.ndarray], list[Mode]] | None = None
        self.best_effects: dict[bytes, np.ndarray] = {}  # at some positions where the effects have several modes
        self.landscape: Any = None  # what a screen for modes has compiled
        self.has_jacobian = jacobian
        self.needs_search = True  # for other modes than the one that the first search finds
        self.first_position: np.ndarray | None = None  # where searches begin, if not at the centre of the priors
        # The work done so far, and the amount past which any further evaluation raises an `Obstacle`.
        self.work, self.most_work = 0.0, math.inf

    def _multiplied(self) -> Node | None:
        """The array whose products with others have no curvature of their own in H. None for the exact H."""
        return None

    def _charge(self, passes: float, flops: float = 0.0) -> None:
        """Count so many passes over the model, each like a gradient, and a factorisation's multiplications."""
        self.work += _PYTHON_CALL + passes * self._gradient_work + flops
        if self.work > self.most_work:
            raise Obstacle(Cause.TOO_COSTLY, "approximating it would take longer than sampling")

    def go_on_from(self, earlier: Laplace, point: Point) -> None:
        """Begin where the fit of a rougher structure with the same unknowns ended."""
        self.work, self.first_position, self.first_effects = earlier.work, point.position, point.effects
        self.needs_search = False

    def using(self, pattern: Any) -> Laplace:
        """The same approximation, with another way to factor H. It has the methods of a `Pattern`."""
        other = copy.copy(self)
        other.pattern, other._last = pattern, None
        for name in ("_traced", "_adjoint"):
            vars(other).pop(name, None)
        return other

    def release(self) -> None:
        """Free the kernels' memory, which for a large model is much. The next evaluation takes it again."""
        for name in ("_expansion", "_adjoint", "joint_slopes"):
            if name in vars(self):
                setattr(self, name, getattr(self, name).another())

    @property
    def flops(self) -> float:
        """The work of one factorisation, in sparse multiplications. It is known before any is done."""
        return self.pattern.work

    @cached_property
    def hyperparameters(self) -> set[Node]:
        """The variables that may be far from normal, as they are bounded or set the scale of some effects' prior."""
        precisions = g.substitute([entry.rows for entry in self.prior_entries], self.natural)
        bounded = {free for parameter, free in self.free.items() if not parameter.constraint.unbounded}
        return bounded.union(g.inputs_of(*precisions)).intersection(self.variables)

    @cached_property
    def _expansion(self) -> Tiered:
        return tiered([self.variables, self.arrays], [[self.joint], self._slopes, self._entries])

    @cached_property
    def _traced(self) -> np.ndarray:
        """Which values of H lie in a segment that the pattern's log determinant reads."""
        traced = np.ones(self.hessian.size + len(self.hessian.rows), bool)
        if isinstance(self.pattern, CrossedPattern):
            for span in spans_of(self._entries):
                traced[span] = self.pattern.kept[span].any()
        return traced

    def _weighted(self, position: np.ndarray, effects: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """The slopes of the joint density plus the weighted values of H, along the globals and the effects."""
        return self._adjoint(0, position, effects, weights if self._traced.all() else weights[self._traced])

    @cached_property
    def _adjoint(self) -> Tiered:
        traced = [x for x, span in zip(self._entries, spans_of(self._entries), strict=True) if self._traced[span].any()]
        weights = [g.variable("covariance", entries.shape) for entries in traced]
        moves = [g.variable("move", array.shape) for array in self.arrays]
        pairs = zip([*weights, *moves], [*traced, *self._slopes], strict=True)
        objective = self.joint + g.add_all(g.total(weight * term) for weight, term in pairs)
        slopes = g.gradient(objective, [*self.variables, *self.arrays])
        outputs = [slopes[: len(self.variables)], slopes[len(self.variables) :]]
        return tiered([moves, self.variables, self.arrays, weights], outputs)

    def placed(self, position: np.ndarray) -> np.ndarray:
        """The position, with any coordinates that are held at given values set to those."""
        return position

    def natural_at(self, position: np.ndarray) -> dict[Node, np.ndarray]:
        """The globals' natural values."""
        values = g.evaluate(list(self.natural.values()), unpack(self.variables, position))
        return dict(zip(self.natural, values, strict=True))

    def expand(self, position: np.ndarray, effects: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The joint log density, its gradient in the effects and the values of H, which the next call overwrites."""
        self._charge(2)
        value, slope, precision = self._expansion(position, effects)
        return float(value[0]), slope, precision

    def _damped(self, precision: np.ndarray) -> Factor | None:
        """Where the likelihood is not log-concave: a positive definite matrix near H, for a step that still climbs."""
        size, diagonal = self.hessian.size, np.abs(precision[: self.hessian.size])
        floor = 1e-8 * diagonal.mean() + 1e-300
        for extra in (0.1, 1, 10, 1e3):
            if factor := self.pattern.factor(np.concatenate([(1 + extra) * diagonal + floor, precision[size:]])):
                return factor
        return None

    def at(self, position: np.ndarray, start: np.ndarray | None = None) -> Point | None:
        """Find the effects' mode by Newton's method, from `start` or else the last one. None if there is none."""
        if start is None:
            start = self.best_effects.get(position.tobytes())
        if start is None and self._last and (point := self.at(position, self._last.effects)):
            return point
        effects = self.first_effects if start is None else start
        known, factor = (self._last.precision, self._last.factor) if self._last else (np.full(1, np.nan), None)
        value, slope, precision = self.expand(position, effects)
        previous = math.inf
        for _ in range(_MOST_STEPS):
            if not math.isfinite(value):
                return None
            if not np.array_equal(precision, known):  # with a Gaussian likelihood one factorisation serves
                self._charge(0, self.flops)
                known = precision.copy()
                factor = self.pattern.factor(known)
            if (steering := factor or self._damped(precision)) is None:
                return None
            step = steering.solve(slope)
            decrement = float(step @ slope)
            if not decrement < math.inf:
                return None
            if decrement < _CONVERGED or previous / 2 < decrement < _NEAR:
                if factor is None:
                    return None
                value += 0.5 * (decrement + len(effects) * math.log(2 * math.pi) - factor.log_determinant)
                self._last = Point(position.copy(), value, effects, known, factor)
                return self._last
            previous, before, length = decrement, value, 1.0
            while True:
                moved = effects + length * step
                value, slope, precision = self.expand(position, moved)
                if value - before >= 1e-4 * length * decrement - 1e-14 * abs(before) or (
                    decrement < _NEAR and value > -math.inf
                ):
                    break
                length *= 0.3 if math.isfinite(value) else 0.03
                if length * decrement < 1e-12:
                    return None
            effects = moved
        return None

    def for_coordinates(self, point: Point) -> Point:
        """The Gaussian that describes the effects best, at one of this approximation's points."""
        return point

    def trace_weights(self, point: Point) -> np.ndarray:
        """The derivative of −½ log |H| with respect to the values of H."""
        weights = point.factor.selected_inverse()
        np.negative(weights, out=weights)
        weights[: self.hessian.size] *= 0.5  # an entry below the diagonal stands for its mirror image too
        return weights

    def pull(self, point: Point, weights: np.ndarray) -> np.ndarray:
        """The slope along the effects of the joint density plus the weighted values of H, until the next call."""
        return self._weighted(point.position, point.effects, weights)[1]

    def gradient(self, point: Point, weights: np.ndarray | None = None, slope: np.ndarray | None = None) -> np.ndarray:
        """To include a further term, give `weights` with its derivative added, and its `slope` along the effects."""
        self._charge(8, 2 * self.flops)
        pull = self.pull(point, self.trace_weights(point) if weights is None else weights)
        return self._adjoint(point.factor.solve(pull if slope is None else pull + slope))[0].copy()

    def expected(self, position: np.ndarray, effects: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """What an EM step maximises, and its gradient: the joint density, averaged over a fixed Gaussian."""
        value, _, precision = self.expand(position, effects)
        return value + float(weights @ precision), self._weighted(position, effects, weights)[0].copy()

    @cached_property
    def joint_slopes(self) -> Tiered:
        """From a position and the effects, to the joint log density's gradient in each."""
        slopes = g.gradient(self.joint, self.variables)
        return tiered([self.variables, self.arrays], [slopes, self._slopes])

    def objective(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and gradient, for an optimiser. The value is minus infinity where there is no approximation."""
        if not self.arrays:
            self._charge(1)
            value, gradient = self._plain(position)
            return float(value[0]), gradient.copy()
        point = self.at(position)
        return (point.value, self.gradient(point)) if point else (-math.inf, np.full(self.size, np.nan))

    @cached_property
    def _plain(self) -> Tiered:
        return tiered([self.variables], [[self.joint], g.gradient(self.joint, self.variables)])

    @property
    def joint_workspaces(self) -> list[Tiered]:
        """Those that `objective` runs: the expansion and its adjoint or, with no effects, the one for both."""
        return [self._expansion, self._adjoint] if self.arrays else [self._plain]

    def drift(self, point: Point, directions: np.ndarray) -> np.ndarray:
        """How the effects' mode moves for each row of `directions`, which should be about a posterior sd long."""
        changes = derivatives_along(lambda x: self.expand(x, point.effects)[1], point.position, directions, 1e-3)
        return point.factor.solve(changes) if changes.size else changes

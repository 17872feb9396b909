"""The Gaussian that the Laplace fit implies for all the unknowns, split into large effects and everything else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from posterity import graph as g
from posterity.compiler.kernel import tiered
from posterity.graph import Node
from posterity.graph.analysis.slots import HessianEntry
from posterity.graph.analysis.sums import summands
from posterity.inference.laplace.forests import has_field
from posterity.inference.laplace.marginal import Laplace, Point
from posterity.inference.optimise.mode import Mode
from posterity.structure.space import pack, unpack

MOST_DENSE = 96  # unknowns that are factored as one dense matrix in every evaluation
_FEW, _FEW_BESIDE_MANY = 12, 50
_ROWS_FOR_EACH_SHARP = 500  # of those unknowns, so that factoring them costs little beside a pass over the rows
_MOST_SKEWNESS = 0.5  # squared, and summed over the effects. A normal proposal is then accepted four times in five
_WORTH_A_KERNEL = 5  # evaluations of a graph by NumPy, which take about as long as making a kernel of it


def _are_sharp(laplace: Laplace, point: Point) -> bool:
    """Whether the effects are few, and so many rows inform each that together they are all but normal.

    One proposal then serves for them and the coefficients, which saves a sweep one of its two passes over the rows.
    Under the usual links an effect's squared skewness is at most one over its precision.
    """
    size = laplace.hessian.size
    if not size or size + laplace.size > MOST_DENSE or any(effect.local for effect in laplace.structure.effects):
        return False
    precisions = point.precision[:size]
    is_tall = laplace.posterior.rows >= _ROWS_FOR_EACH_SHARP * (size + laplace.size)
    return is_tall and (1 / precisions).sum() < _MOST_SKEWNESS and not has_field(laplace.hessian, laplace.arrays)


def _small_effects(laplace: Laplace) -> list[Node]:
    """Factors with few levels. Their mean trades off against the coefficients, so they are treated with those."""
    small: list[Node] = []
    for effect in reversed(laplace.structure.effects):
        array = effect.node
        if effect.local or array.size + sum(other.size for other in small) > MOST_DENSE:
            break
        tangled = array.ndim == 1 and has_field(laplace.hessian, [array])
        if array.size <= _FEW or (
            array.size <= _FEW_BESIDE_MANY and (tangled or 4 * array.size <= laplace.arrays[0].size)
        ):
            small.insert(0, array)
    return small


def _scalar_factor(node: Node) -> Node | None:
    """If a node is constants times one positive scalar: that scalar, which may itself be the constant 1."""
    while node.op in ("negative", "broadcast") or (node.op == "multiply" and any(a.is_constant for a in node.args)):
        node = next(arg for arg in node.args if not arg.is_constant)
    return g.constant(1.0) if node.is_constant else node if not node.shape and node.nonnegative else None


def _common_factor(entries: Sequence[HessianEntry], arrays: Sequence[Node]) -> Node | None:
    """The one scalar through which the likelihood's curvature depends on parameters, if that is all there is."""
    factors = {_scalar_factor(piece) for entry in entries for piece in summands(entry.rows)} or {g.constant(1.0)}
    factor = factors.pop()
    return None if factors or factor is None or not set(arrays).isdisjoint(g.inputs_of(factor)) else factor


class Joint:
    """The *outer* unknowns are the globals' free values and then the small effects.

    They have mean `centre` and covariance `root @ root.T`. Given them, the effects have mean
    `point.effects + (outer - centre) @ drift`.
    """

    def __init__(self, laplace: Laplace, mode: Mode, point: Point) -> None:
        point = laplace.for_coordinates(point)
        self.laplace, self.point = laplace, point
        self.small = list(laplace.arrays) if _are_sharp(laplace, point) else _small_effects(laplace)
        self.large = [array for array in laplace.arrays if array not in self.small]
        self.outer = [*laplace.variables, *self.small]
        count, size = sum(array.size for array in self.small), laplace.hessian.size
        small = slice(size - count, size)  # effects are ordered by size, so the small ones come last
        self.centre = np.concatenate([point.position, point.effects[small]])
        moves = laplace.drift(point, mode.root.T)
        self.root = mode.root
        self.drift = np.linalg.solve(mode.root.T, moves)
        if count:
            covariances = point.factor.solve(np.eye(count, size, size - count))
            regression = np.linalg.solve(covariances[:, small], covariances)
            self.drift = np.concatenate([self.drift - self.drift[:, small] @ regression, regression])
            corner = np.zeros((laplace.size, count))
            self.root = np.block([[mode.root, corner], [moves[:, small].T, np.linalg.cholesky(covariances[:, small])]])
        # A Gaussian likelihood's curvature follows its precision exactly. Any other is frozen at the mode.
        factor = _common_factor(laplace.likelihood_entries, laplace.arrays)
        self.is_gaussian = factor is not None and not laplace.structure.exact
        self.scale = g.constant(1.0)
        if factor is not None and not factor.is_constant:
            [factor] = self.in_outer([factor])
            [at_mode] = self.evaluate([factor])
            if not at_mode > 0:
                raise np.linalg.LinAlgError("The likelihood has no curvature at the mode.")
            self.scale = factor * (1 / float(at_mode))
        self.hyperparameters = laplace.hyperparameters.union(g.inputs_of(self.scale))

    def in_outer(self, nodes: Sequence[Node]) -> list[Node]:
        """Functions of the globals and the effects, in the outer unknowns, with the large effects at zero."""
        zeros = {array: g.constant(np.zeros(array.shape)) for array in self.large}
        return g.substitute(nodes, {**self.laplace.natural, **zeros})

    def evaluate(self, nodes: Sequence[Node], outer: np.ndarray | None = None) -> list[np.ndarray]:
        return g.evaluate(nodes, unpack(self.outer, self.centre if outer is None else outer))

    def evaluator(self, nodes: Sequence[Node], calls: int) -> Callable[[np.ndarray], list[np.ndarray]]:
        """As `evaluate`, for about so many values of the outer unknowns. The next call may overwrite its result."""
        if calls < _WORTH_A_KERNEL:
            return partial(self.evaluate, nodes)
        return tiered([self.outer], [[node] for node in nodes])

    def read_by(self, nodes: Sequence[Node]) -> np.ndarray:
        """Which outer coordinates the nodes depend on."""
        inputs = set(g.inputs_of(*nodes))
        return pack(np.full(variable.size, variable in inputs) for variable in self.outer).astype(bool)

    def steps(self) -> np.ndarray:
        """For finite differences along each outer coordinate: a small part of its sd given the others."""
        return 1e-3 / np.linalg.norm(np.linalg.inv(self.root), axis=0)

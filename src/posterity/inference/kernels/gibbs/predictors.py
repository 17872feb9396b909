"""Products with large matrices, which a chain carries beside its leading coordinates, so that z moves without them.

A move of a few coordinates changes the product with a wide matrix by a few columns, so moving all of them in batches
reads the matrix only once (Luu et al., arXiv 2410.03630). A tall matrix is read once for several proposals.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from posterity import graph as g
from posterity.compiler.kernel import kernel_for
from posterity.graph import Node
from posterity.graph.analysis.cost import FEWEST_STREAMED_ENTRIES
from posterity.graph.analysis.degree import degrees
from posterity.inference.transforms.standardised import Standardised
from posterity.structure.space import Space, pack, unpack
from posterity.thresholds import THRESHOLDS

_FEWEST_COLUMNS = 8  # with fewer, copying a product about costs as much as finding it


def _products(roots: Sequence[Node], space: Space) -> list[Node]:
    """Those that z does not enter."""
    order = g.walk(roots)
    with_z = g.dependents(order, space.trailing)
    return [node for node in order if node.op == "matvec" and node not in with_z]


class Predictors:
    """`variables` has an input to stand for each product that is carried, in `total` or the `updates` of z.

    They `are_followed` along each direction if they are wide, and affine in the leading variables.
    """

    def __init__(self, total: Node, updates: Sequence[Node], standard: Standardised) -> None:
        space = standard.space
        self._leading, degree = space.leading, degrees(g.walk([total]), space.leading)
        affine = [x for x in _products([total], space) if degree.get(x) == 1]
        wide = [x for x in affine if x.args[1].size >= THRESHOLDS.fewest_dense_coefficients]
        large = [x for x in _products([total, *updates], space) if x.args[0].size >= FEWEST_STREAMED_ENTRIES]
        tall = [x for x in large if space.trailing and x.args[1].size >= _FEWEST_COLUMNS]
        # The places along slow moves would come between the leading coordinates and these.
        self.variables = {} if len(standard.slow_moves) else {x: g.variable("predictor", x.shape) for x in wide or tall}
        self.are_followed = bool(wide and self.variables)
        self.size = sum(x.size for x in self.variables)

    def at(self, leading: np.ndarray) -> np.ndarray:
        """The products, end to end."""
        return pack(g.evaluate(list(self.variables), unpack(self._leading, leading)))

    def extended(self, centre: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Each row of `directions`, which is a move of the leading coordinates, followed by that of the products."""
        if not self.are_followed:
            return np.ascontiguousarray(directions)
        vectors = kernel_for(len(directions), [self._leading], [[x.args[1]] for x in self.variables]).workspace()
        origins = [origin.copy() for origin in vectors(centre)]
        changes = zip(*[list(map(np.subtract, vectors(centre + move), origins)) for move in directions], strict=True)
        moved = (np.array(own) @ x.args[0].value.T for own, x in zip(changes, self.variables, strict=True))
        return np.ascontiguousarray(np.hstack([directions, *moved]))

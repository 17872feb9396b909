"""The kernels of a Gibbs sweep: the density by blocks, and for each forest a fresh proposal for every block at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from posterity import graph as g
from posterity.compiler.crossed_tables import by_margins
from posterity.compiler.exponentials import with_shared_exponentials
from posterity.compiler.kernel import Kernel
from posterity.compiler.terms import block_totals
from posterity.graph import Node
from posterity.graph.analysis.blocks import BlockForm
from posterity.graph.analysis.cost import FEWEST_STREAMED_ENTRIES, cost, matrix_entries
from posterity.graph.analysis.slots import SlotForm
from posterity.inference.kernels.gibbs.centres import centres
from posterity.inference.kernels.gibbs.predictors import Predictors
from posterity.inference.kernels.gibbs.skew import Skew, measured_skew
from posterity.inference.laplace.forests import Forest
from posterity.inference.laplace.marginal import Laplace
from posterity.inference.obstacles import Cause, Obstacle
from posterity.inference.randomness import LOGISTIC_SCALE, uniforms
from posterity.inference.transforms.standardised import Standardised

_HEAVY_SHARE, _HEAVY_SCALE = 0.125, 0.75
_ROWS_FOR_LIGHT_TAILS = 1000  # for each element
_PROPOSALS_AHEAD = 8


def _no_blocks() -> Obstacle:
    return Obstacle(Cause.NO_BLOCKS, "its effects do not fall into independent blocks")


def logistic_proposal(u: Node, current: Node, threshold: Node | float) -> tuple[Node, Node]:
    """A proposal from the uniform u, and the log of `threshold` times its density over the density at `current`."""
    distance = abs(current) * (1 / LOGISTIC_SCALE)
    # None of the factors can overflow, so one logarithm serves for their product. Without the buffer, the graph
    # would rewrite it as a sum of several.
    factors = g.buffer(threshold * u * (1 - u) * g.square(1 + g.exp(-distance)))
    return LOGISTIC_SCALE * g.log(u / (1 - u)), g.log(factors) + distance


def heavy_proposal(u: Node, current: Node, threshold: Node | float) -> tuple[Node, Node]:
    """The same for a mixture of the logistic and a distribution with tails as heavy as a Cauchy's.

    The second has the quantile function 1 / (1 - u) - 1 / u, up to a scale.
    """

    def density(x: Node) -> Node:
        decay, size = g.exp(-abs(x) * (1 / LOGISTIC_SCALE)), g.sqrt(g.square(x * (1 / _HEAVY_SCALE)) + 4)
        usual = (1 - _HEAVY_SHARE) / LOGISTIC_SCALE * decay / g.square(1 + decay)
        return usual + _HEAVY_SHARE / _HEAVY_SCALE / (size * (size + 2))

    is_heavy = u < _HEAVY_SHARE
    own = g.where(is_heavy, u * (1 / _HEAVY_SHARE), (u - _HEAVY_SHARE) * (1 / (1 - _HEAVY_SHARE)))
    proposal = g.where(is_heavy, _HEAVY_SCALE * (1 / (1 - own) - 1 / own), LOGISTIC_SCALE * g.log(own / (1 - own)))
    return proposal, g.log(g.buffer(threshold * density(proposal) / density(current)))


def leaning(u: Node, current: Node, crossing: Node) -> tuple[Node, Node]:
    """From the uniform u: a sign, opposite to that of `current` with the chance `crossing`; and another uniform."""
    crosses = u < crossing
    side = g.where(current > 0, 1.0, -1.0)
    return g.where(crosses, -side, side), g.where(crosses, u * (1 / crossing), (1 - u) * (1 / (1 - crossing)))


def _blocks_read(form: SlotForm, block_of: Mapping[Node, np.ndarray]) -> np.ndarray:
    """As (slot, row): the block that is read, or -1 for none."""
    return np.array([form.labels_read(x, block_of[form.slots[x].array]) for x in form.placeholders(block_of)])


def _is_tangled(standard: Standardised) -> bool:
    """Whether effects of one forest touch in a way that its trees leave out."""
    hessian = standard.joint.laplace.hessian
    a, b = standard.forest_of[hessian.rows], standard.forest_of[hessian.columns]
    return bool(((a == b) & (a >= 0) & ~standard.kept[hessian.size :]).any())


def _with_heavy_tails(laplace: Laplace) -> set[Node]:
    """Local blocks whose prior is not Gaussian, or that few rows inform, as for the difficulty of a weak item."""
    structure = laplace.structure
    local = [effect.node for effect in structure.effects if effect.local]
    return {x for x in local if structure.exact or laplace.posterior.rows < _ROWS_FOR_LIGHT_TAILS * x.shape[0]}


class Moves:
    """`density` maps (leading, z) to the log density, and to its part in each block of the first forest.

    Each of `updates` maps (leading, z, those block densities, a random key and the chance of crossing the centre) to
    the new z; its own forest's block densities; the change in log density with the number of blocks moved; and which
    blocks those were.

    The leading variables are followed by the `predictors`, if there are any.

    `ahead`, if there is one, maps several values of the leading variables to their log densities or, where z enters
    those, to their predictors. `predict` then does the same for one value.

    An update is *conjugate* if it draws from the exact conditional. It then fills in only z and the change.
    """

    def __init__(self, standard: Standardised) -> None:
        self._standard, space = standard, standard.space
        self._pieces = standard.joint.laplace.structure.pieces
        self._forms = {
            p: BlockForm(p, standard.joint.large)
            for p in self._pieces
            if set(g.inputs_of(p)) & set(standard.joint.large)
        }
        if _is_tangled(standard):
            raise _no_blocks()
        self.conjugate = standard.joint.is_gaussian
        self._heavy = _with_heavy_tails(standard.joint.laplace)
        self._key, self._crossing = g.variable("key"), g.variable("crossing")
        total, first = space.log_density, []
        if self.conjugate or not standard.forests:
            outputs = [self._conjugate(forest) for forest in standard.forests]
            self._known = g.variable("block_densities", (0,))
        else:
            block_densities = [self._block_densities(forest) for forest in standard.forests]
            (first_densities, rest), self._known = (
                block_densities[0],
                g.variable("block_densities", block_densities[0][0].shape),
            )
            total, first = g.total(first_densities) + rest, [first_densities]
            outputs = [self._metropolis(number, own) for number, (own, _) in enumerate(block_densities)]
        self.predictors = Predictors(total, [node for own in outputs for nodes in own for node in nodes], standard)
        if carried := self.predictors.variables:
            total, *first = g.substitute([total, *first], carried)
            outputs = [[g.substitute(nodes, carried) for nodes in own] for own in outputs]
        leading = [*space.leading, *carried.values()]
        self.density = self._kernel([leading, space.trailing], [[total], first])
        inputs = [leading, space.trailing, [self._known], [self._key, self._crossing]]
        self.updates = [self._kernel(inputs, own) for own in outputs]
        self.ahead: Kernel | None = None
        self.predict: Kernel | None = None
        if carried and not self.predictors.are_followed:
            self.ahead, self.predict = self._ahead(list(carried)), Kernel([space.leading], [list(carried)])
        elif not space.trailing and not carried and matrix_entries([total]) >= FEWEST_STREAMED_ENTRIES:
            self.ahead = self._ahead([total])
        self.predicting_work = cost(list(carried)) if self.predict else 0.0
        self.density_work = cost([total, *first])
        self.update_work = sum(cost([node for nodes in own for node in nodes]) for own in outputs)
        self.block_counts = [update.output_sizes[-1] for update in self.updates]

    def _kernel(self, inputs: Sequence[Sequence[Node]], outputs: list[list[Node]]) -> Kernel:
        width = self._standard.joint.laplace.posterior.width
        shared = iter(with_shared_exponentials([node for nodes in outputs for node in nodes], width))
        return Kernel(inputs, [[next(shared) for _ in nodes] for nodes in outputs])

    def _ahead(self, measured: list[Node]) -> Kernel:
        """Functions of the leading variables alone, for several values of those, which can be drawn in advance."""
        proposed, values = g.replicate(measured, self._standard.space.leading, _PROPOSALS_AHEAD)
        return Kernel([proposed], [[node for own in values for node in own]])

    def _replaced(self, forest: Forest, new: list[Node]) -> list[Node]:
        replacement = dict(zip(self._standard.z[forest], new, strict=True))
        return [replacement.get(z, z) for z in self._standard.space.trailing]

    def _conjugate(self, forest: Forest) -> list[list[Node]]:
        """The conditional of z is normal with variance 1, so one gradient leads to its mean."""
        z = self._standard.z[forest]
        slopes = g.gradient(self._standard.uncorrected, z)
        new, change = [], g.constant(0.0)
        for k, (own, slope) in enumerate(zip(z, slopes, strict=True)):
            side, u = leaning(uniforms(self._key, own.size, k), -slope, self._crossing)
            step = side * abs(g.apply("ndtri", u))
            new.append(own + slope + step)
            change = change + 0.5 * g.total(g.square(slope) - g.square(step))
        stands, corrected = self._corrected(forest, new)
        kept = [g.where(stands, *pair) for pair in zip(new, z, strict=True)]
        return [self._replaced(forest, kept), [], [g.where(stands, change + corrected, 0.0)], []]

    def _corrected(self, forest: Forest, new: list[Node]) -> tuple[Node, Node]:
        """Whether an update stands, given the correction to the blocks' densities; and the change in that."""
        z, before = self._standard.z[forest], self._standard.correction
        [after] = g.substitute([before], dict(zip(z, new, strict=True)))
        if after is before:
            return g.constant(True), g.constant(0.0)
        return g.log(g.reshape(uniforms(self._key, 1, len(z) + 1), ())) < after - before, after - before

    def _block_densities(self, forest: Forest) -> tuple[Node, Node]:
        """The log density as a part for each block of a forest, and a rest that the forest's z does not enter."""
        standard, posterior = self._standard, self._standard.joint.laplace.posterior
        block_of = {layer.array: np.full(layer.array.size, -1, np.int32) for layer in forest.layers}
        for number, layer in enumerate(forest.layers):
            block_of[layer.array][layer.positions] = forest.blocks(number)
        in_blocks, others = [], []
        for piece in self._pieces:
            blocks = (
                _blocks_read(self._forms[piece], block_of)[..., : piece.size] if piece in self._forms else np.zeros(0)
            )
            if not len(blocks):
                others.append(piece)
                continue
            block = blocks.max(axis=0)
            if ((blocks != block) & (blocks >= 0)).any():
                raise _no_blocks()
            if margins := by_margins(piece, block_of):
                in_blocks.append((margins.by_group, np.maximum(block[margins.examples], 0)))
                others.append(margins.rest)
            else:
                in_blocks.append((piece, np.maximum(block, 0)))
        block_densities = block_totals(in_blocks, forest.block_count, posterior.width)
        block_densities, rest = g.substitute([block_densities, posterior.total(others)], standard.centred)
        return block_densities, rest + standard.log_jacobian + standard.correction

    def _skew(self, z: Node, block_densities: Node) -> Skew:
        """Of blocks that have one element each, with all the other unknowns at their centre."""
        space = self._standard.space
        centre = space.unpack(np.pad(self._standard.centre, (0, space.size - space.leading_size)))
        [densities] = g.substitute([block_densities], {x: g.constant(v) for x, v in centre.items() if x is not z})
        return measured_skew(lambda value: g.evaluate([densities], {z: np.full(z.shape, value)})[0])

    def _metropolis(self, number: int, block_densities: Node) -> list[list[Node]]:
        forest = self._standard.forests[number]
        z, proposed, log_threshold = self._standard.z[forest], [], g.constant(0.0)
        for k, (own, centre) in enumerate(zip(z, centres(self._standard, number), strict=True)):
            # The top layer has one element a block, so it carries the uniform number that decides the block's fate.
            threshold = uniforms(self._key, own.size, len(z)) if own is z[-1] else 1.0
            is_heavy = forest.layers[k].array in self._heavy
            propose = heavy_proposal if is_heavy else logistic_proposal
            skew = self._skew(own, block_densities) if is_heavy and len(z) == 1 else None
            middle = centre + skew.median if skew else centre
            side, u = leaning(uniforms(self._key, own.size, k), own - middle, self._crossing)
            here, there = (g.where(x > 0, skew.above, skew.below) if skew else 1.0 for x in (own - middle, side))
            step, log_ratio = propose(u, (own - middle) / here, threshold * here / there)
            proposed.append(middle + side * there * abs(step))
            log_threshold = log_threshold + g.segment_sum(log_ratio, forest.blocks(k), forest.block_count)
        old = block_densities if number else self._known
        [new] = g.substitute([block_densities], dict(zip(z, proposed, strict=True)))
        accepted = (log_threshold < new - old) & (new < np.inf)
        kept = [g.where(g.gather(accepted, forest.blocks(k)), proposed[k], own) for k, own in enumerate(z)]
        stands, corrected = self._corrected(forest, kept)
        if not stands.is_constant:
            accepted, kept = accepted & stands, [g.where(stands, *pair) for pair in zip(kept, z, strict=True)]
        change = g.total(g.where(accepted, new - old, 0.0)) + g.where(stands, corrected, 0.0)
        return [self._replaced(forest, kept), [g.where(accepted, new, old)], [change, g.total(accepted)], [accepted]]

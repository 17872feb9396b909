"""Coordinates in which a multilevel posterior is close to a standard normal. docs/method.md explains them.

A Gaussian, frozen at the Laplace mode, stands in for the likelihood; the effects' prior is kept as it is. Given the
outer unknowns c, each forest of large effects is then

    P(c) = Q(c) + s(c) H        x = P⁻¹ (r(c) + s(c) (b + B (c − ĉ))) + L⁻ᵀ z,   L Lᵀ = P

This is a bijection whatever H, b and B are, so samplers in z are exact; the surrogate only decides how fast they mix.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from posterity import graph as g
from posterity.compiler.collapse import equal_rows
from posterity.graph import Node
from posterity.inference.laplace.forests import Elimination, Forest, entries_within, find_forests, made_semidefinite
from posterity.inference.laplace.joint import Joint
from posterity.inference.starts import Values
from posterity.inference.transforms.base import dispersed_start
from posterity.inference.transforms.slow_directions import slow_directions
from posterity.inference.transforms.small_effects import SmallEffects
from posterity.problems import Problem
from posterity.structure.space import Space, free_values, pack, unpack
from posterity.thresholds import THRESHOLDS

_NEGLIGIBLE = 1e-5  # the squared length, in sds, by which a coordinate must move the effects to get a column of B
_KEPT_BITS = 24  # in which rows of B must agree to count as equal
_FEWEST_SHARING = 4  # effects for each distinct row of B


def _shared_product(matrix: np.ndarray, vector: Node) -> Node:
    """About `matrix @ vector`, with one product for all the effects that have equal data or sufficient statistics."""
    if matrix.shape[1] < _FEWEST_SHARING or len(matrix) < THRESHOLDS.fewest_to_share:
        return g.matmul(matrix, vector)
    rounded = np.rint(matrix / np.abs(matrix).max(axis=0) * 2**_KEPT_BITS)
    found = equal_rows(list(rounded.T), len(matrix), len(matrix) / _FEWEST_SHARING)
    return g.matmul(matrix, vector) if found is None else g.gather(g.matmul(matrix[found[0]], vector), found[1])


class Standardised:
    phrase = " in standardised coordinates"

    def __init__(self, joint: Joint) -> None:
        self.model = joint.laplace.posterior.model
        self.joint, laplace = joint, joint.laplace
        hessian, structure = laplace.hessian, laplace.structure
        self.forests = find_forests(hessian, joint.large)
        self.z = {f: [g.variable("z", layer.members.shape) for layer in f.layers] for f in self.forests}
        self._small = SmallEffects(joint)
        self.centre, self.root = self._small.centre, self._small.root
        self.kept, self.forest_of = entries_within(hessian, self.forests), np.full(hessian.size, -1, np.int16)
        for number, forest in enumerate(self.forests):
            self.forest_of[np.concatenate([layer.members for layer in forest.layers])] = number
        self._eliminations: dict[Forest, Elimination] = {}
        self._linear: dict[Forest, list[Node]] = {}
        if self.forests:
            self._surrogate()

        parts: dict[Node, list[tuple[np.ndarray, Node]]] = {array: [] for array in joint.large}
        for forest, elimination in self._eliminations.items():
            for layer, x in zip(forest.layers, elimination.effects(self.z[forest], self._linear[forest]), strict=True):
                parts[layer.array].append((layer.positions, x))
        # The buffer keeps the rows' indices as they were laid out.
        effects = {array: g.buffer(g.assembled(own, array.shape)) for array, own in parts.items()}
        log_jacobian = g.add_all([laplace.log_jacobian, *(e.log_jacobian for e in self._eliminations.values())])
        inner = {**laplace.natural, **effects, **{array: array for array in joint.small}}
        log_jacobian, *values = self.in_leading([log_jacobian, *inner.values()])
        self.log_jacobian = log_jacobian + self._small.log_jacobian
        # The globals and the centred effects, which the structure's pieces read, as functions of the position.
        self.centred = dict(zip(inner, values, strict=True))
        total = laplace.posterior.total(structure.pieces)
        total, *uncentred = g.substitute([total, *structure.uncentred.values()], self.centred)
        natural = self.centred | dict(zip(structure.uncentred, uncentred, strict=True))
        trailing = tuple(z for layers in self.z.values() for z in layers)
        # The part of the log density that joins all the blocks, and that the approximation has left out.
        [self.correction] = g.substitute([laplace.posterior.correction + structure.walls], natural)
        self.uncorrected = total + self.log_jacobian
        stated = laplace.posterior.as_stated(natural)
        self.space = Space(tuple(self._small.leading), trailing, stated, self.uncorrected + self.correction)

    def in_leading(self, nodes: Sequence[Node]) -> list[Node]:
        """Functions of the outer unknowns, as functions of the leading variables."""
        return g.substitute(nodes, self._small.outer) if self._small.outer else list(nodes)

    def _surrogate(self) -> None:
        joint, laplace = self.joint, self.joint.laplace
        hessian, prior = laplace.hessian, g.add_all(map(g.total, laplace.structure.prior))
        live = g.join(joint.in_outer(hessian.values(laplace.prior_entries)))
        pull = g.join(joint.in_outer(g.gradient(prior, laplace.arrays)))
        frozen = joint.point.precision - joint.evaluate([live])[0]
        if not joint.is_gaussian:
            for forest in self.forests:
                frozen = made_semidefinite(forest, frozen)

        varies = joint.read_by([live, pull, joint.scale])
        prior_at = joint.evaluator([live, pull, joint.scale], 2 * int(varies.sum()))

        def shortfall(outer: np.ndarray, effects: np.ndarray) -> np.ndarray:
            """What b + B (c − ĉ) must be for the surrogate's mean at `outer` to be `effects`."""
            values, pulled, scale = prior_at(outer)
            return (hessian.times(self.kept * (values + scale * frozen), effects) - pulled) / scale

        mode, precision = joint.point.effects, self.kept * (joint.evaluate([live])[0] + frozen)
        constant, coupling = shortfall(joint.centre, mode), np.empty_like(joint.drift)
        for k, (drift, step) in enumerate(zip(joint.drift, np.diag(joint.steps()), strict=True)):
            if varies[k]:
                above, below = (shortfall(joint.centre + s * step, mode + s * step[k] * drift) for s in (1, -1))
                coupling[k] = (above - below) / (2 * step[k])
            else:
                coupling[k] = hessian.times(precision, drift)
        change, variances = g.join(joint.outer) - joint.centre, np.square(joint.root).sum(axis=1)
        for forest in self.forests:
            self._eliminations[forest] = Elimination(forest, live, joint.scale, frozen)
            self._linear[forest] = []
            for layer in forest.layers:
                columns = coupling[:, layer.members]
                used = np.flatnonzero(variances * (np.square(columns) @ (1 / precision[layer.members])) > _NEGLIGIBLE)
                moved = _shared_product(columns[used].T, change[used]) if len(used) else 0
                self._linear[forest].append(
                    g.gather(pull, layer.members) + joint.scale * (constant[layer.members] + moved)
                )

    @property
    def coupled(self) -> bool:
        """Whether large effects touch in ways that the map leaves out, as crossed factors do."""
        hessian, large = self.joint.laplace.hessian, self.forest_of >= 0
        return bool((large[hessian.rows] & large[hessian.columns] & ~self.kept[hessian.size :]).any())

    @cached_property
    def slow_moves(self) -> np.ndarray:
        """Moves of z along which sweeps would creep, as rows that are one posterior sd long and orthogonal."""
        joint, size = self.joint, self.space.size - self.space.leading_size
        if len(self.forests) < 2:
            return np.zeros((0, size))
        moves = slow_directions(joint.laplace.hessian, joint.point.precision, self.kept, self.forest_of >= 0)
        arrays, outer = joint.laplace.arrays, unpack(joint.outer, joint.centre)
        origin, *ends = (self._z_at(unpack(arrays, x) | outer) for x in (np.zeros(moves.shape[1]), *moves))
        return np.reshape([end - origin for end in ends], (len(moves), size))

    def widening(self, moves: np.ndarray) -> np.ndarray:
        """As (layer of z, move of z): how much the log of the layer's sds, given all the rest, grows along the move."""
        joint, laplace, deviations = self.joint, self.joint.laplace, self.deviations()
        size, rates = laplace.hessian.size, []
        for move in moves:
            [shift] = g.evaluate([deviations], self.space.unpack(np.concatenate([self.centre, move])))
            ends = (joint.point.effects + side * shift for side in (1, -1))
            ahead, behind = (np.abs(laplace.expand(joint.point.position, end)[2][:size]) for end in ends)
            with np.errstate(all="ignore"):
                growths = np.nan_to_num(np.log(behind / ahead) / 4, posinf=0, neginf=0)
            rates.append([growths[layer.members].mean() for forest in self.forests for layer in forest.layers])
        return np.transpose(rates)

    def deviations(self) -> Node:
        """L⁻ᵀ z for all the effects end to end, with zero for the small ones."""
        parts = [
            (layer.members, x)
            for forest, elimination in self._eliminations.items()
            for layer, x in zip(forest.layers, elimination.effects(self.z[forest]), strict=True)
        ]
        small = np.flatnonzero(self.forest_of < 0)
        order = np.argsort(np.concatenate([*(members for members, _ in parts), small]))
        return self.in_leading([g.gather(g.join([*(x for _, x in parts), np.zeros(len(small))]), order)])[0]

    def start(self, chain: int, given: Values, rng: np.random.Generator) -> np.ndarray:
        count = self.space.leading_size

        def draw(dispersion: float) -> np.ndarray:
            noise = rng.normal(size=self.space.size)
            leading = self.centre + dispersion * self.root @ noise[:count]
            position = np.concatenate([leading, min(dispersion, 1) * noise[count:]])
            return self.moved_to(position, given) if given else position

        position = dispersed_start(draw, self._joint_log_density)
        self.joint.laplace.release()
        return position

    def _joint_log_density(self, position: np.ndarray) -> float:
        """By the approximation's kernel, so that no other has to be compiled."""
        laplace = self.joint.laplace
        nodes = [*self.in_leading(laplace.variables), *(self.centred[array] for array in laplace.arrays)]
        values, count = g.evaluate(nodes, self.space.unpack(position)), len(laplace.variables)
        return laplace.expand(pack(values[:count]), pack(values[count:]))[0]

    def problems(self, chains: int) -> list[Problem]:
        return []

    def moved_to(self, position: np.ndarray, given: Values) -> np.ndarray:
        """A position with some parameters set to the natural values given. The effects that are not keep their z."""
        joint, structure = self.joint, self.joint.laplace.structure
        current = self._values(position)
        fallback = {p: g.evaluate([p.constraint.unconstrain(p.node)], current)[0] for p in structure.globals}
        free = pack(free_values(structure.globals, given, fallback).values())
        wanted = dict(zip(structure.arrays, structure.effects_at(joint.laplace.natural_at(free), given), strict=True))

        def filled(array: Node) -> np.ndarray:
            return np.where(np.isnan(wanted[array]), current[array], wanted[array])

        outer = pack([free, *map(filled, joint.small)])
        position = np.concatenate([self._small.leading_at(outer), position[len(outer) :]])
        current = self._values(position)
        known = unpack(joint.outer, outer) | {array: filled(array) for array in joint.large}
        return pack([position[: len(outer)], self._z_at(known)])

    def _z_at(self, known: Mapping[Node, np.ndarray]) -> np.ndarray:
        """From the outer unknowns and the large effects."""
        z = [
            node
            for forest, elimination in self._eliminations.items()
            for node in elimination.standardised(
                [g.gather(layer.array, layer.positions) for layer in forest.layers], self._linear[forest]
            )
        ]
        return pack(g.evaluate(z, known))

    def _values(self, position: np.ndarray) -> dict[Node, np.ndarray]:
        return dict(
            zip(self.centred, g.evaluate(list(self.centred.values()), self.space.unpack(position)), strict=True)
        )

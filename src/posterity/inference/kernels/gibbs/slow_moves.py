"""Moves of all the effects at once, along the few directions in which sweeps would creep.

Such a move often changes how well the effects are known: as abilities stretch and discriminations shrink, the sd of
each ability grows. So each layer of z also *widens* about the line of the move, which makes it free of the rest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from posterity.inference.transforms.standardised import Standardised
from posterity.inference.vectors import blend, dot
from posterity.native import native_inner

_LEAST_SHARE = 0.02  # of a move's precision, that a layer must account for to be widened
_MOST_SHARE = 0.9  # that all the layers are believed to account for


class SlowMoves(NamedTuple):
    """A layer widens only at right angles to its parts of the moves, so z's places along those stay as proposed."""

    moves: np.ndarray  # (move, element of z). Each is one posterior sd long
    duals: np.ndarray  # the same shape. Their products with the moves are the identity, and with z its places
    layers: np.ndarray  # (widened layer, its first element and its end)
    rates: np.ndarray  # (widened layer, move): the growth of its log width
    axes: np.ndarray  # as `moves`. Within each widened layer they are orthonormal, and span the moves


def slow_moves(standard: Standardised) -> SlowMoves:
    moves, sizes = standard.slow_moves, np.array([z.size for z in standard.space.trailing], int)
    rates, axes = np.zeros((len(sizes), len(moves))), np.zeros_like(moves)
    if len(moves) and any(effect.local for effect in standard.joint.laplace.structure.effects):
        rates = standard.widening(moves)
        standard.joint.laplace.release()
    # A layer's squared length has a variance of twice its size. Holding it fixed makes the moves so much more precise.
    gains = np.sqrt(2 * sizes[:, None]) * rates
    widened = np.flatnonzero((np.square(gains).sum(axis=1) > _LEAST_SHARE) & (sizes > len(moves)))
    ends = np.cumsum(sizes)
    layers, rates = np.column_stack([ends - sizes, ends])[widened], rates[widened]
    if len(widened):
        shares, turn = np.linalg.eigh(gains[widened].T @ gains[widened])
        turn = turn / np.sqrt(1 - np.minimum(shares, _MOST_SHARE))
        moves, rates = turn.T @ moves, rates @ turn
    for first, end in layers:
        axes[:, first:end] = np.linalg.qr(moves[:, first:end].T).Q.T
    duals = np.linalg.solve(moves @ moves.T, moves)
    return SlowMoves(*map(np.ascontiguousarray, (moves, duals, layers, rates, axes)))


@native_inner
def move_slowly(slow: SlowMoves, source: np.ndarray, before: np.ndarray, after: np.ndarray, moved: np.ndarray) -> float:
    """Put in `moved` the z that is `source` with its places changed. The result is the log Jacobian."""
    log_jacobian = 0.0
    for i in range(slow.moves.shape[1]):
        moved[i] = source[i]
    for layer in range(len(slow.layers)):
        first, end, growth = slow.layers[layer, 0], slow.layers[layer, 1], 0.0
        for k in range(len(slow.moves)):
            growth += slow.rates[layer, k] * (after[k] - before[k])
        log_jacobian += growth * (end - first - len(slow.moves))
        old, new, factor = source[first:end], moved[first:end], np.exp(growth)
        for i in range(len(new)):
            new[i] *= factor
        for k in range(len(slow.moves)):
            axis = slow.axes[k, first:end]
            blend(new, 1.0, axis, (1 - factor) * dot(axis, old))
    for k in range(len(slow.moves)):
        blend(moved, 1.0, slow.moves[k], after[k] - before[k])
    return log_jacobian

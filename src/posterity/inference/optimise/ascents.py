"""The inner loops of a search for modes, in compiled code: the heights of many points, and short climbs from some.

A climb is plain L-BFGS with backtracking. It only has to show which hill a point stands on, at a few microseconds a
step. `multistart` then finds the top of each hill, and the curvature there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posterity.compiler.kernel import Workspace
from posterity.inference.vectors import blend, dot
from posterity.native import call, native, native_inner

_MEMORY = 8  # pairs of a step and a change of slope
_ARRIVED = 2e-4  # the gain in log density that the next step promises
_KINK = 30.0  # the same, at a top that has no gradient
_BACKTRACKS = 25
_HERE, _SLOPE, _DIRECTION, _NEW_SLOPE, _MOVE = range(5)

Call = tuple[Workspace, Sequence[np.ndarray]]  # with the inputs and outputs to use


class Surface(NamedTuple):
    """The calls that give a log density and its gradient at `position`, with the memory for climbing it."""

    calls: np.ndarray  # a row for each: the address of a kernel, and then those of its arguments
    position: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    vectors: np.ndarray  # by the names above
    pairs: np.ndarray  # (step or change, place in the memory, coordinate)
    factors: np.ndarray  # (inverse curvature or share, place in the memory)


def surface_of(position: np.ndarray, value: np.ndarray, gradient: np.ndarray, *calls: Call) -> Surface:
    """The first call writes `value`, and the last writes `gradient`. The caller keeps their arrays alive."""
    table, size = np.zeros((len(calls), 9), np.int64), len(position)
    for row, (workspace, arrays) in zip(table, calls, strict=True):
        row[: 3 + len(arrays)] = *workspace.handle, *(array.ctypes.data for array in arrays)
    memory = np.zeros((5, size)), np.zeros((2, _MEMORY, size)), np.zeros((2, _MEMORY))
    return Surface(table, position, value, gradient, *memory)


@native_inner
def _run(row: np.ndarray) -> None:
    call(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8])  # a kernel ignores spare arguments


@native_inner
def _height(surface: Surface) -> float:
    _run(surface.calls[0])
    return surface.value[0] if math.isfinite(surface.value[0]) else -math.inf


@native_inner
def _slopes(surface: Surface, axes: np.ndarray, slopes: np.ndarray) -> bool:
    """Along each of the axes, where the height was last taken. The result is whether they are finite."""
    if len(surface.calls) > 1:
        _run(surface.calls[1])
    for k in range(len(slopes)):
        slopes[k] = dot(axes[k], surface.gradient) if k < len(axes) else 0.0
    return math.isfinite(dot(slopes, slopes))


@native_inner
def _choose_direction(surface: Surface, stored: int) -> None:
    """The two-loop recursion (Nocedal 1980). With no pairs yet, a step of at most unit length."""
    slope, direction = surface.vectors[_SLOPE], surface.vectors[_DIRECTION]
    steps, changes, inverses, shares = surface.pairs[0], surface.pairs[1], surface.factors[0], surface.factors[1]
    blend(direction, 0.0, slope, 1.0)
    if not stored:
        blend(direction, 0.0, slope, 1 / max(1.0, math.sqrt(dot(slope, slope))))
        return
    oldest, newest = max(stored - _MEMORY, 0), (stored - 1) % _MEMORY
    for age in range(stored - 1, oldest - 1, -1):
        k = age % _MEMORY
        shares[k] = inverses[k] * dot(steps[k], direction)
        blend(direction, 1.0, changes[k], -shares[k])
    blend(direction, 1 / (inverses[newest] * dot(changes[newest], changes[newest])), slope, 0.0)
    for age in range(oldest, stored):
        k = age % _MEMORY
        blend(direction, 1.0, steps[k], shares[k] - inverses[k] * dot(changes[k], direction))


@native_inner
def _climb(surface: Surface, axes: np.ndarray, allowed: int) -> tuple[float, int, bool]:
    """From the surface's position to `vectors[_HERE]`: the height there, the evaluations, and whether it is a top."""
    vectors = surface.vectors
    here, slope, direction = vectors[_HERE], vectors[_SLOPE], vectors[_DIRECTION]
    new_slope, move = vectors[_NEW_SLOPE], vectors[_MOVE]
    blend(here, 0.0, surface.position, 1.0)
    height, used, stored, boost, calm = _height(surface), 1, 0, 1.0, 0
    if height == -math.inf or not _slopes(surface, axes, slope):
        return -math.inf, used, False
    while used < allowed:
        _choose_direction(surface, stored)
        promise = dot(slope, direction)
        calm = calm + 1 if promise < _ARRIVED else 0
        if calm > 2 or not promise > 1e-12:
            return height, used, True
        blend(move, 0.0, here, 0.0)
        for k in range(len(axes)):
            blend(move, 1.0, axes[k], direction[k])
        length, has_risen, new_height = boost, False, height
        for _ in range(_BACKTRACKS):
            blend(surface.position, 0.0, here, 1.0)
            blend(surface.position, 1.0, move, length)
            new_height, used = _height(surface), used + 1
            has_risen = new_height >= height + 1e-4 * length * promise and _slopes(surface, axes, new_slope)
            if has_risen:
                break
            length *= 0.25
        if not has_risen:  # at a kink, or where rounding has taken over, as in the neck of a funnel
            return height, used, promise < _KINK
        blend(here, 0.0, surface.position, 1.0)
        curvature = length * (promise - dot(new_slope, direction))
        # Where the slope has hardly fallen, as in a heavy tail, steps grow until it does.
        boost = 3 * length if curvature < 0.1 * length * promise else 1.0
        if curvature > 1e-3 * length * promise:
            k = stored % _MEMORY
            blend(surface.pairs[0, k], 0.0, direction, length)
            blend(surface.pairs[1, k], 0.0, slope, 1.0)
            blend(surface.pairs[1, k], 1.0, new_slope, -1.0)
            surface.factors[0, k], stored, boost = 1 / curvature, stored + 1, 1.0
        blend(slope, 0.0, new_slope, 1.0)
        height = new_height
    return height, used, False


@native
def ascend(
    surface: Surface, axes: np.ndarray, points: np.ndarray, results: np.ndarray, allowed: int, budget: int
) -> tuple[int, int]:
    """Move points uphill in place, along the rows of `axes`: how many were moved, and the evaluations that it took.

    Each gets `allowed` evaluations, until the `budget` is spent. With 1 allowed, they are only measured. A row of
    `results` is the height, and whether the point is at a top.
    """
    spent = 0
    for k in range(len(points)):
        if spent >= budget:
            return k, spent
        blend(surface.position, 0.0, points[k], 1.0)
        if allowed == 1:
            results[k, 0], results[k, 1], spent = _height(surface), 0.0, spent + 1
        else:
            results[k, 0], used, has_arrived = _climb(surface, axes, allowed)
            results[k, 1], spent = has_arrived, spent + used
            blend(points[k], 0.0, surface.vectors[_HERE], 1.0)
    return len(points), spent

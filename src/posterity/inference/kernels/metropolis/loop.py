"""Sweeps of Metropolis-Hastings and conjugate updates, in compiled code.

An update moves the coordinates in a range of *slots*. It changes the position in place, and undoes what is refused.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from posterity.inference.randomness import normal, uniform
from posterity.inference.store import NativeRecorder, record
from posterity.inference.vectors import dot
from posterity.native import call, native, native_inner

# Kinds of update. Those up to FITTED_WALK make proposals.
SINGLES = 0  # a random walk for each slot, accepted on its own
JOINT = 1  # one random walk for all; the matrix is the root of its covariance
LINE = 2  # a random walk of the whole position along a flow; the matrix holds v, w and m of dx/dt = v + w (x − m)
FRESH = 3  # a draw from a Student t; the matrix holds its centre, its root, and the root's inverse
FITTED_WALK = 4  # a step that leaves that t invariant: a random walk when short, and nearly FRESH when long
NORMALS, MULTINORMAL, GAMMAS, BETAS = range(5, 9)

KIND, KERNEL, FIRST, LAST, MATRIX = range(5)
REPEATS, SETTING = range(2)

_MULTIPLIED = 128  # factors of a Jacobian that share one logarithm
_WIDE_SHARE, _WIDE_DF, _WIDE_SCALE = 0.1, 3.0, 1.5  # some fresh proposals reach far, so that no tail traps a chain


class Schedule(NamedTuple):
    updates: np.ndarray  # (update, KIND ... MATRIX)
    numbers: np.ndarray  # (update, its mean number of repeats and its target acceptance or, for GAMMAS, its power)
    places: np.ndarray  # by slot: its coordinate
    starts: np.ndarray  # by slot: where its entries begin
    entries: np.ndarray  # the outputs of a kernel that belong to a slot
    matrices: np.ndarray
    watched: np.ndarray  # the coordinates that warm-up records
    wide_constants: np.ndarray  # by update: the log of the ratio of the two parts of FRESH's density at its centre


class Walker(NamedTuple):
    """One chain's kernels and memory."""

    kernels: np.ndarray  # (kernel, its handle)
    random: np.ndarray
    position: np.ndarray
    scales: np.ndarray  # by slot
    tried: np.ndarray  # by update
    accepted: np.ndarray
    known: np.ndarray  # the kernel whose outputs at the position are in `before`, or -1
    before: np.ndarray
    after: np.ndarray
    direction: np.ndarray  # zero between updates
    saved: np.ndarray
    work: np.ndarray


@native_inner
def _step(random: np.ndarray) -> float:
    """Symmetric, with variance 1. It shuns the tiny steps that achieve nothing (Yang and Rodríguez 2013)."""
    u = 4 * uniform(random) - 2
    return math.copysign(math.sqrt(abs(u)), u)


@native_inner
def _log_gamma(random: np.ndarray, shape: float) -> float:
    """The logarithm of a gamma variable (Marsaglia and Tsang 2000), which no small shape makes underflow."""
    d, log_v, refused = shape + (shape < 1) - 1 / 3, 0.0, True
    while refused:
        z = normal(random)
        log_v = 3 * math.log1p(z / math.sqrt(9 * d))  # NaN is refused
        refused = not math.log(uniform(random)) < 0.5 * z * z + d * (log_v - math.expm1(log_v))
    return math.log(d) + log_v + (math.log(uniform(random)) / shape if shape < 1 else 0.0)


@native_inner
def _evaluate(walker: Walker, kernel: int, out: np.ndarray) -> None:
    handle = walker.kernels[kernel]
    call(handle[0], handle[1], handle[2], walker.position.ctypes.data, walker.direction.ctypes.data, out.ctypes.data)


@native_inner
def _accepts(random: np.ndarray, new: float, old: float) -> bool:
    u, change = uniform(random), new - old
    if not abs(new) < math.inf or (change < 0 and u * (1 - change * (1 - change / 2)) > 1):
        return False
    return u < 1 + change or not math.log(u) >= change  # the bounds on exp spare most logarithms


@native_inner
def _singles(schedule: Schedule, walker: Walker, row: np.ndarray, up: float, down: float) -> int:
    x, first, last, moved = walker.position, row[FIRST], row[LAST], 0
    for slot in range(first, last):
        walker.saved[slot - first] = x[schedule.places[slot]]
        x[schedule.places[slot]] += walker.scales[slot] * _step(walker.random)
    _evaluate(walker, row[KERNEL], walker.after)
    for slot in range(first, last):
        new = old = 0.0
        entry, end = schedule.starts[slot], schedule.starts[slot + 1]
        while entry < end:
            new, old = new + walker.after[schedule.entries[entry]], old + walker.before[schedule.entries[entry]]
            entry += 1
        if _accepts(walker.random, new, old):
            while entry > schedule.starts[slot]:
                entry -= 1
                walker.before[schedule.entries[entry]] = walker.after[schedule.entries[entry]]
            walker.scales[slot] *= up
            moved += 1
        else:
            x[schedule.places[slot]] = walker.saved[slot - first]
            walker.scales[slot] *= down
    return moved


@native_inner
def _log_t(square: float, size: int, df: float) -> float:
    return -0.5 * (df + size) * math.log1p(square / df)


def degrees_of_freedom(size: int) -> float:
    """Of the fitted t. Fewer would spread its radius much more widely than a normal's, in many dimensions."""
    return 4.0 + size


def wide_constant(size: int) -> float:
    def height(df: float) -> float:
        return math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df)

    odds = math.log(_WIDE_SHARE / (1 - _WIDE_SHARE))
    return odds + height(_WIDE_DF) - size * math.log(_WIDE_SCALE) - height(degrees_of_freedom(size))


_degrees_of_freedom = native_inner(degrees_of_freedom)


@native_inner
def _log_fresh(square: float, size: int, constant: float) -> float:
    usual = _log_t(square, size, _degrees_of_freedom(size))
    wide = constant + _log_t(square / _WIDE_SCALE**2, size, _WIDE_DF)
    return max(usual, wide) + math.log1p(math.exp(-abs(usual - wide)))


@native_inner
def _propose_fitted(schedule: Schedule, walker: Walker, update: int) -> float:
    """Move the position; the result is the log of the proposal's density backwards over that forwards."""
    row, random = schedule.updates[update], walker.random
    size, fit, places = row[LAST] - row[FIRST], schedule.matrices[row[MATRIX] :], schedule.places[row[FIRST] :]
    gap, e, df = walker.work[:size], walker.work[size : 2 * size], _degrees_of_freedom(size)
    for i in range(size):
        gap[i] = walker.saved[i] - fit[i]
    for i in range(size):
        e[i] = dot(fit[size * (1 + size + i) :], gap)
    old = dot(e, e)
    if row[KIND] == FRESH:
        tails, width = (_WIDE_DF, _WIDE_SCALE) if uniform(random) < _WIDE_SHARE else (df, 1.0)
        kept, spread = 0.0, width * math.sqrt(tails / 2 * math.exp(-_log_gamma(random, tails / 2)))
    else:  # the t is a mixture of normals: pick one given the position, and make a Crank-Nicolson step in it
        stride = walker.scales[row[FIRST]] = min(walker.scales[row[FIRST]], 1.0)
        stride *= min(1.0, 2 * uniform(random)) ** 2  # some are short, for where the posterior is narrow
        kept = math.sqrt(1 - stride * stride)
        spread = stride * math.sqrt((df + old) / 2 * math.exp(-_log_gamma(random, (df + size) / 2)))
    for i in range(size):
        e[i] = kept * e[i] + spread * normal(random)
    for i in range(size):
        walker.position[places[i]] = fit[i] + dot(fit[size * (1 + i) :], e)
    if row[KIND] == FRESH:
        constant = schedule.wide_constants[update]
        return _log_fresh(old, size, constant) - _log_fresh(dot(e, e), size, constant)
    return _log_t(old, size, df) - _log_t(dot(e, e), size, df)


@native_inner
def _flow(x: np.ndarray, field: np.ndarray, time: float) -> float:
    """Move by the trapezoid rule, which the opposite time undoes exactly. The result is the log Jacobian."""
    size, log_jacobian = len(x), 0.0
    for start in range(0, size, _MULTIPLIED):
        own, product = x[start : start + _MULTIPLIED], 1.0
        v, w, m = field[start:], field[size + start :], field[2 * size + start :]
        for i in range(len(own)):
            share = 1 / (1 - 0.5 * time * w[i])
            own[i] += time * (v[i] + w[i] * (own[i] - m[i])) * share
            product *= 2 * share - 1
        log_jacobian += math.log(abs(product))
    return log_jacobian


@native_inner
def _together(schedule: Schedule, walker: Walker, update: int, up: float, down: float) -> int:
    row, x, correction = schedule.updates[update], walker.position, 0.0
    matrix, scale = schedule.matrices[row[MATRIX] :], walker.scales[row[FIRST]]
    places, along_line = schedule.places[row[FIRST] : row[LAST]], row[KIND] == LINE
    size = len(x) if along_line else len(places)
    if along_line:
        for i in range(size):
            walker.saved[i] = x[i]
        correction = _flow(x, matrix, scale * _step(walker.random))
    else:
        for i in range(size):
            walker.saved[i] = x[places[i]]
        if row[KIND] == JOINT:
            for i in range(size):
                walker.work[i] = scale * _step(walker.random)
            for i in range(size):
                x[places[i]] += dot(matrix[size * i :], walker.work[:size])
        else:
            correction = _propose_fitted(schedule, walker, update)
    _evaluate(walker, row[KERNEL], walker.after)
    if _accepts(walker.random, walker.after[0] + correction, walker.before[0]):
        walker.before[0] = walker.after[0]
        walker.scales[row[FIRST]] *= up
        return 1
    for i in range(size):
        x[i if along_line else places[i]] = walker.saved[i]
    walker.scales[row[FIRST]] *= down
    return 0


@native_inner
def _conjugate(schedule: Schedule, walker: Walker, row: np.ndarray, power: float) -> int:
    """The kernel gives two numbers for each slot, `row[MATRIX]` apart. An improper conditional leaves it as it is."""
    x, random, moved = walker.position, walker.random, 0
    own = schedule.entries[schedule.starts[row[FIRST]] : schedule.starts[row[LAST]]]
    for entry in own:
        walker.direction[entry] = 1
    _evaluate(walker, row[KERNEL], walker.after)
    for i, entry in enumerate(own):
        walker.direction[entry] = 0
        a, b, place = walker.after[entry], walker.after[row[MATRIX] + entry], schedule.places[row[FIRST] + i]
        new = math.nan
        if row[KIND] == NORMALS:
            new = x[place] + a / b + normal(random) / math.sqrt(b)
        elif row[KIND] == GAMMAS and 0 < a / power < math.inf:
            new = (_log_gamma(random, a / power) - math.log(b)) / power
        elif row[KIND] == BETAS and 0 < a < b < math.inf:
            new = _log_gamma(random, a) - _log_gamma(random, b - a)
        if abs(new) < math.inf:
            x[place] = new
            moved += 1
    return moved


@native_inner
def _multinormal(schedule: Schedule, walker: Walker, row: np.ndarray) -> int:
    """The kernel gives the gradient, and the precision times the direction: one row of its Cholesky factor a call."""
    size, out, lower = row[LAST] - row[FIRST], walker.after, walker.work
    for i in range(size):
        walker.direction[i] = 1
        _evaluate(walker, row[KERNEL], out)
        walker.direction[i] = 0
        for j in range(i + 1):
            rest = out[size + j] - dot(lower[size * i :], lower[size * j : size * j + j])
            lower[size * i + j] = math.sqrt(rest) if j == i else rest / lower[size * j + j]
    for i in range(size):
        out[i] = (out[i] - dot(lower[size * i :], out[:i])) / lower[size * i + i]
    for i in range(size - 1, -1, -1):
        out[i] += normal(walker.random)
        for j in range(i + 1, size):
            out[i] -= lower[size * j + i] * out[j]
        out[i] /= lower[size * i + i]
    if not abs(out[0]) < math.inf:
        return 0
    for i in range(size):
        walker.position[schedule.places[row[FIRST] + i]] += out[i]
    return size


@native_inner
def _recall(walker: Walker, kernel: int) -> None:
    if walker.known[0] != kernel:
        _evaluate(walker, kernel, walker.before)
        walker.known[0] = kernel


@native_inner
def _sweep(schedule: Schedule, walker: Walker, gain: float) -> float:
    """The result is the mean acceptance of the updates that made proposals."""
    rates, count = 0.0, 0
    for update in range(len(schedule.updates)):
        row, repeats, setting = (
            schedule.updates[update],
            schedule.numbers[update, REPEATS],
            schedule.numbers[update, SETTING],
        )
        kind, tried, moved = row[KIND], row[LAST] - row[FIRST], 0
        if kind > FITTED_WALK:
            moved = (
                _multinormal(schedule, walker, row)
                if kind == MULTINORMAL
                else _conjugate(schedule, walker, row, setting)
            )
            walker.known[0] = -1
        else:
            up, down = (math.exp(gain * (1 - setting)), math.exp(-gain * setting)) if gain else (1.0, 1.0)
            times = int(repeats) + (uniform(walker.random) < repeats % 1)
            _recall(walker, row[KERNEL])
            for _ in range(times):
                if kind == SINGLES:
                    moved += _singles(schedule, walker, row, up, down)
                else:
                    moved += _together(schedule, walker, update, up, down)
            tried = times * (tried if kind == SINGLES else 1)
            if tried:
                rates, count = rates + moved / tried, count + 1
        walker.tried[update] += tried
        walker.accepted[update] += moved
    if walker.known[0] > 0:  # so that every sweep asks a black box for its current value, which it then remembers
        walker.known[0] = -1
    return rates / count if count else 1.0


@native
def advance(
    schedule: Schedule,
    walker: Walker,
    recorder: NativeRecorder,
    table: np.ndarray,
    gain: float,
    thin: int,
    first: int,
    last: int,
) -> None:
    """Make draws `first` to `last`, noting the log density and the acceptance in `table`.

    If `thin` is 0, make those sweeps of the warm-up instead, and note the watched coordinates.
    """
    for iteration in range(first, last):
        acceptance = 0.0
        for _ in range(max(thin, 1)):
            acceptance += _sweep(schedule, walker, gain)
        if thin:
            _recall(walker, np.int64(0))  # type: ignore[arg-type]  # a literal would be compiled apart
            table[iteration, 0], table[iteration, 1] = walker.before[0], acceptance / thin
            record(recorder, iteration, walker.position, walker.position)
        else:
            for column, place in enumerate(schedule.watched):
                table[iteration, column] = walker.position[place]

"""Gibbs sweeps in compiled code: renew each forest's z, then move the leading coordinates with z held fixed.

Fresh proposals *lean*: each coordinate's distance from the centre is drawn afresh, but mostly on the side opposite its
current one. Errors in means then tend to cancel, and spreads mix as fast as before. The chance of the way back has the
same factor for the side, so the Hastings ratio is that of independent proposals.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from posterity.inference.kernels.gibbs.slow_moves import SlowMoves, move_slowly
from posterity.inference.randomness import LOGISTIC_SCALE, normal, uniform
from posterity.inference.store import NativeRecorder, record
from posterity.inference.vectors import blend, dot
from posterity.native import call, native, native_inner

_WIDE_SHARE, _WIDE_SCALE = 0.03, 3.0  # a few proposals come from a wider distribution, so that no tail can trap a chain
_WALK_ACCEPTANCE = 0.3
_LEANING, _NOT_LEANING = 0.875, 0.5  # the chance that a coordinate is proposed on the far side of its centre

# The places in a chain's vector of running values.
LOG_DENSITY, CURRENT_Z, CURRENT_BLOCKS, LOG_STRIDE, QUEUED, LOG_JACOBIAN = range(6)


class Proposal(NamedTuple):
    """The leading coordinates, and after them z's place along each slow move, are centre + e @ directions."""

    centre: np.ndarray
    directions: np.ndarray  # each row goes on with the change in the chain's predictors, if it carries any
    batches: np.ndarray  # the bounds of the runs of e that are proposed together
    logistic: int  # so many elements of e, the first, are logistic; the others are normal
    steps: int  # of the first batch in a sweep. Every second is a random walk, for where fresh proposals are refused
    slow: SlowMoves


class Queue(NamedTuple):
    """Fresh proposals that were measured together, in one pass over the rows. It may have room for none.

    What was measured is each one's predictors, if the chain carries those, and otherwise its log density.
    """

    measure: tuple[int, int, int]
    whitened: np.ndarray  # (proposal, element of e)
    leading: np.ndarray
    measured: np.ndarray  # (proposal, value)
    predict: tuple[int, int, int]  # gives the predictors of one proposal from outside the queue; or zeros


class Sweeper(NamedTuple):
    """One chain's kernels and memory. Two copies of z and of the block densities take turns as input and output."""

    density: tuple[int, int, int]
    updates: np.ndarray  # (forest, the kernel's handle)
    conjugate: bool
    random: np.ndarray
    running: np.ndarray
    whitened: np.ndarray  # (current or proposed, element of e)
    leading: np.ndarray  # (current or proposed, coordinate)
    z: np.ndarray
    block_densities: np.ndarray
    accepted: np.ndarray  # by block, in the latest update
    numbers: np.ndarray  # for passing a few numbers to and from a kernel
    queue: Queue


class Trials(NamedTuple):
    """What a chain has seen in one window of the warm-up."""

    moves: np.ndarray  # (sweep, element of e): its first fresh proposal, minus the state that it met
    growths: np.ndarray  # (sweep, batch): the change in half the squared length of e
    residuals: np.ndarray  # (sweep, batch): the change in log density, less what a standard normal in e would give
    accepted: np.ndarray  # (forest, block): a count


@native_inner
def _log_logistic(x: float, scale: float) -> float:
    return -abs(x) / scale - 2 * math.log1p(math.exp(-abs(x) / scale)) - math.log(scale)


@native_inner
def _log_proposal(e: np.ndarray, logistic: int) -> float:
    usual, wide = math.log1p(-_WIDE_SHARE), math.log(_WIDE_SHARE)
    for i in range(len(e)):
        usual += _log_logistic(e[i], LOGISTIC_SCALE) if i < logistic else -0.5 * (e[i] ** 2 + math.log(2 * math.pi))
        wide -= abs(e[i]) * (2 / _WIDE_SCALE) + math.log(_WIDE_SCALE)
    return max(usual, wide) + math.log1p(math.exp(-abs(usual - wide)))


@native_inner
def _propose(random: np.ndarray, current: np.ndarray, e: np.ndarray, logistic: int, crossing: float) -> None:
    wide = uniform(random) < _WIDE_SHARE
    for i in range(len(e)):
        if wide:  # a Laplace distribution
            e[i] = 0.5 * _WIDE_SCALE * math.log(uniform(random) / uniform(random))
        elif i < logistic:
            e[i] = LOGISTIC_SCALE * math.log(1 / uniform(random) - 1)
        else:
            e[i] = normal(random)
        e[i] = math.copysign(e[i], -current[i] if uniform(random) < crossing else current[i])


@native_inner
def _read_slow_places(sweeper: Sweeper, proposal: Proposal) -> None:
    """Bring the current state's places along the slow moves up to date with z."""
    z, first = sweeper.z[int(sweeper.running[CURRENT_Z])], len(proposal.centre) - len(proposal.slow.moves)
    for k in range(len(proposal.slow.moves)):
        place, at = dot(proposal.slow.duals[k], z), first + k
        sweeper.leading[0, at] = place
        sweeper.whitened[0, at] = (place - proposal.centre[at]) / proposal.directions[at, at]


@native_inner
def _follow(sweeper: Sweeper, proposal: Proposal, e: np.ndarray, batch: int, leading: np.ndarray) -> None:
    """Put in `leading` the current leading coordinates, moved to where one batch of e says."""
    source, before, directions = sweeper.leading[0], sweeper.whitened[0], proposal.directions
    for i in range(directions.shape[1]):
        leading[i] = source[i]
    first, end = proposal.batches[batch], proposal.batches[batch + 1]
    # Four at a time, since long directions come from main memory, which serves several streams faster than one.
    for j in range(first, end - 3, 4):
        a, b, c, d = directions[j], directions[j + 1], directions[j + 2], directions[j + 3]
        p, q, r, s = e[j] - before[j], e[j + 1] - before[j + 1], e[j + 2] - before[j + 2], e[j + 3] - before[j + 3]
        for i in range(len(a)):
            leading[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for j in range(end - (end - first) % 4, end):
        blend(leading, 1.0, directions[j], e[j] - before[j])


@native_inner
def _propose_from_queue(sweeper: Sweeper, proposal: Proposal, crossing: float) -> int:
    """Take the next fresh proposal, after filling the queue if it is empty. The result is its place there.

    Each proposal leans away from the one before, as if that had been accepted.
    """
    queue, running = sweeper.queue, sweeper.running
    if running[QUEUED] == 0:
        running[QUEUED] = len(queue.whitened)
        before = sweeper.whitened[0]
        for k in range(len(queue.whitened) - 1, -1, -1):
            _propose(sweeper.random, before, queue.whitened[k], proposal.logistic, crossing)
            before = queue.whitened[k]
            _follow(sweeper, proposal, before, 0, queue.leading[k])
        function, table, scratch = queue.measure
        call(function, table, scratch, queue.leading.ctypes.data, queue.measured.ctypes.data)
    running[QUEUED] -= 1
    k = int(running[QUEUED])
    for i in range(len(proposal.centre)):
        sweeper.whitened[1, i], sweeper.leading[1, i] = queue.whitened[k, i], queue.leading[k, i]
    return k


@native_inner
def _density(sweeper: Sweeper, proposal: Proposal, which: int, block_densities: int) -> float:
    """The log density with the current z, at the current (0) or proposed (1) leading coordinates.

    Slow moves put their z in its spare copy, and leave their log Jacobian in the running values.
    """
    leading = sweeper.leading[which]
    function, table, scratch = sweeper.density
    z, out = sweeper.z[int(sweeper.running[CURRENT_Z])], sweeper.block_densities[block_densities]
    if which and len(proposal.slow.moves):
        first, spare = len(proposal.centre) - len(proposal.slow.moves), sweeper.z[1 - int(sweeper.running[CURRENT_Z])]
        sweeper.running[LOG_JACOBIAN] = move_slowly(
            proposal.slow, z, sweeper.leading[0, first:], leading[first:], spare
        )
        z = spare
    call(function, table, scratch, leading.ctypes.data, z.ctypes.data, sweeper.numbers.ctypes.data, out.ctypes.data)
    return sweeper.numbers[0]


@native_inner
def _renew(sweeper: Sweeper, proposal: Proposal, trials: Trials, crossing: float) -> float:
    """Update every forest; the result is the number of blocks that moved."""
    running, numbers, moved = sweeper.running, sweeper.numbers, 0.0
    for forest in range(len(sweeper.updates)):
        handle, z, block_densities = sweeper.updates[forest], int(running[CURRENT_Z]), int(running[CURRENT_BLOCKS])
        numbers[2], numbers[3] = uniform(sweeper.random), crossing
        call(
            handle[0], handle[1], handle[2],
            sweeper.leading.ctypes.data, sweeper.z[z].ctypes.data, sweeper.block_densities[block_densities].ctypes.data,
            numbers[2:].ctypes.data,
            sweeper.z[1 - z].ctypes.data, sweeper.block_densities[1 - block_densities].ctypes.data, numbers.ctypes.data,
            sweeper.accepted.ctypes.data,
        )  # fmt: skip
        running[CURRENT_Z], running[CURRENT_BLOCKS] = 1 - z, 1 - block_densities
        running[LOG_DENSITY] += numbers[0]
        if not sweeper.conjugate:
            moved += numbers[1]
            for block in range(trials.accepted.shape[1]):
                trials.accepted[forest, block] += sweeper.accepted[block]
    _read_slow_places(sweeper, proposal)
    return moved


@native_inner
def _move_leading(
    sweeper: Sweeper, proposal: Proposal, batch: int, walk: bool, crossing: float, trials: Trials, trial: int
) -> float:
    """One Metropolis-Hastings step; the result is its chance of acceptance. A `trial` of -1 is not noted."""
    running, first, last = sweeper.running, proposal.batches[batch], proposal.batches[batch + 1]
    current, proposed = sweeper.whitened[0, first:last], sweeper.whitened[1, first:last]
    correction, spare, logistic = 0.0, 1 - int(running[CURRENT_BLOCKS]), proposal.logistic - first
    (function, table, scratch), moved = sweeper.queue.predict, sweeper.leading[1]
    is_queued, predictors = len(sweeper.queue.whitened) > 0 and not walk, moved[len(proposal.centre) :]
    log_density = 0.0
    if is_queued:
        measured = sweeper.queue.measured[_propose_from_queue(sweeper, proposal, crossing)]
        log_density = measured[0]
        for i in range(len(measured) if function else 0):
            predictors[i] = measured[i]
    else:
        if walk:
            for i in range(len(current)):
                proposed[i] = current[i] + math.exp(running[LOG_STRIDE]) * normal(sweeper.random)
        else:
            _propose(sweeper.random, current, proposed, logistic, crossing)
        _follow(sweeper, proposal, sweeper.whitened[1], batch, moved)
        if function:
            call(function, table, scratch, moved.ctypes.data, predictors.ctypes.data)
    if function or not is_queued:
        log_density = _density(sweeper, proposal, 1, spare)
    if not walk:
        correction = _log_proposal(current, logistic) - _log_proposal(proposed, logistic)
    change = log_density + running[LOG_JACOBIAN] - running[LOG_DENSITY]
    if trial >= 0:
        for i in range(len(current)):
            trials.moves[trial, first + i] = proposed[i] - current[i]
            trials.growths[trial, batch] += 0.5 * (proposed[i] ** 2 - current[i] ** 2)
        trials.residuals[trial, batch] = change + trials.growths[trial, batch]
    chance = math.exp(min(0.0, change + correction)) if abs(log_density) < math.inf else 0.0
    if uniform(sweeper.random) < chance:
        running[LOG_DENSITY], running[CURRENT_BLOCKS] = log_density, spare
        if len(proposal.slow.moves):
            running[CURRENT_Z] = 1 - running[CURRENT_Z]
        for i in range(len(current)):
            current[i] = proposed[i]
        kept = sweeper.leading[0]
        for i in range(len(kept)):
            kept[i] = moved[i]
    elif crossing != _NOT_LEANING:
        running[QUEUED] = 0
    return chance


@native_inner
def _sweep(sweeper: Sweeper, proposal: Proposal, crossing: float, trials: Trials, row: np.ndarray, trial: int) -> None:
    """One sweep, which is number `trial` in a window of the warm-up, or -1 after it.

    `row` gets the log density, the acceptance of fresh leading coordinates, and the number of blocks moved.
    """
    running = sweeper.running
    row[2] = _renew(sweeper, proposal, trials, crossing)
    # Later forests overwrite the first one's block densities. An accepted step brings fresh ones with it.
    are_stale = len(sweeper.updates) > 1 and not sweeper.conjugate
    row[1], batches = 0.0, len(proposal.batches) - 1
    for batch in range(batches):
        steps = 1 if batch else proposal.steps
        own_crossing = crossing if steps == 1 else _NOT_LEANING
        for step in range(steps):
            before, walk = running[CURRENT_BLOCKS], step % 2 == 1
            chance = _move_leading(sweeper, proposal, batch, walk, own_crossing, trials, -1 if step else trial)
            are_stale = are_stale and running[CURRENT_BLOCKS] == before
            if step == 0:
                row[1] += chance / batches
            elif trial >= 0 and walk:
                running[LOG_STRIDE] += (chance - _WALK_ACCEPTANCE) / math.sqrt(4 + trial)
    if are_stale:
        running[LOG_DENSITY] = _density(sweeper, proposal, 0, int(running[CURRENT_BLOCKS]))
    row[0] = running[LOG_DENSITY]


@native
def advance(
    sweeper: Sweeper,
    proposal: Proposal,
    trials: Trials,
    recorder: NativeRecorder,
    statistics: np.ndarray,
    thin: int,
    first: int,
    last: int,
) -> None:
    """Make draws `first` to `last`; or, if `thin` is 0, those sweeps of a window of the warm-up."""
    running = sweeper.running
    if first == 0:
        running[QUEUED] = 0
        running[LOG_DENSITY] = _density(sweeper, proposal, 0, int(running[CURRENT_BLOCKS]))
    crossing = _LEANING if thin % 2 else _NOT_LEANING  # an even number of crossings would end where it began
    for iteration in range(first, last):
        for _ in range(max(thin, 1)):
            _sweep(sweeper, proposal, crossing, trials, statistics[iteration], -1 if thin else iteration)
        if thin:
            record(recorder, iteration, sweeper.leading[0], sweeper.z[int(running[CURRENT_Z])])

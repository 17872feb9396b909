"""Gibbs sweeps in standardised coordinates as a transition kernel, with their adaptation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from posterity.compiler.access import SLACK, aligned
from posterity.inference.kernels import base
from posterity.inference.kernels.base import Chain, Merge, Report, TransitionKernel, Window
from posterity.inference.kernels.gibbs.loop import LOG_STRIDE, Proposal, Queue, Sweeper, Trials, advance
from posterity.inference.kernels.gibbs.moves import Moves
from posterity.inference.kernels.gibbs.slow_moves import slow_moves
from posterity.inference.obstacles import Cause, Obstacle
from posterity.inference.randomness import new_state
from posterity.inference.settings import Request
from posterity.inference.transforms.standardised import Standardised
from posterity.structure.space import pack

_SETTLING = 8  # sweeps for z to forget its start
_MOST_WINDOWS = 12
_PATIENCE = 3  # windows, after which a proposal that is hardly ever accepted is given up
_CENTRED = 0.25  # sds: a smaller correction to the proposal's centre ends the warm-up
# Posterior sds of a hyperparameter, on the unconstrained scale. Above the first it gets heavy-tailed proposals. Above
# the second it widens the coefficients' tails so much that they need a random walk too.
_LEAST_SKEWED_SD, _LEAST_VAGUE_SD = 0.04, 0.25
_LARGEST_USABLE_CHANGE = 1e6  # in log density. A larger one says nothing of where the centre is
_GOOD_ACCEPTANCE = 0.6  # of the globals. Below it they get more steps in each sweep
_BLOCK_ALLOWANCE = 2.5  # how much slower one block may be. Globals that are often refused also stick in their tails
_MOST_STEPS = 9
_NO_KERNEL = (0, 0, 0)
_FOLLOWING_WORK = 0.4  # for each entry of the directions
_SMALLEST_BATCH, _LARGEST_BATCH = 8, 32  # coordinates


def _two_vectors(size: int) -> np.ndarray:
    stride = -(-size // SLACK) * SLACK
    return aligned(2 * stride).reshape(2, stride)


class GibbsChain(Chain):
    def __init__(self, moves: Moves, proposal: Proposal, start: np.ndarray, rng: np.random.Generator) -> None:
        trailing, proposed = moves.density.input_sizes[1], len(proposal.centre)
        leading, self._predictors = len(start) - trailing, moves.predictors
        widest = max(moves.block_counts, default=0)
        self.workspaces = [function.workspace() for function in (moves.density, *moves.updates)]
        density, *updates = self.workspaces
        queue = Queue(_NO_KERNEL, np.zeros((0, proposed)), np.zeros((0, proposed)), np.zeros((0, 0)), _NO_KERNEL)
        if moves.ahead:
            self.workspaces.append(ahead := moves.ahead.workspace())
            places = ahead.inputs[0].reshape(-1, proposed)
            measured = ahead.outputs[0].reshape(len(places), -1)
            queue = Queue(ahead.handle, np.zeros(places.shape), places, measured, _NO_KERNEL)
        if moves.predict:
            self.workspaces.append(predict := moves.predict.workspace())
            queue = queue._replace(predict=predict.handle)
        self.sweeper = sweeper = Sweeper(
            density.handle,
            np.array([workspace.handle for workspace in updates], np.int64).reshape(-1, 3),
            moves.conjugate,
            new_state(rng),
            running=np.zeros(6),
            whitened=np.zeros((2, proposed)),
            leading=_two_vectors(proposed + moves.predictors.size),
            z=_two_vectors(trailing),
            block_densities=_two_vectors(widest),
            accepted=aligned(widest),
            numbers=aligned(4),
            queue=queue,
        )
        sweeper.leading[0, :leading] = start[:leading]
        sweeper.z[0, :trailing] = start[leading:]
        sweeper.running[LOG_STRIDE] = math.log(2 / math.sqrt(max(proposal.batches[1], 1)))
        self.rng = rng
        self.state = [
            sweeper.random,
            sweeper.running,
            sweeper.whitened,
            sweeper.leading,
            sweeper.z,
            sweeper.block_densities,
            queue.whitened,
            queue.leading,
            queue.measured,
        ]

    def restart(self, proposal: Proposal, sweeps: int) -> None:
        """Take up a proposal, for a window of `sweeps` or, if that is 0, for the draws."""
        sweeper, size = self.sweeper, len(proposal.centre)
        leading = sweeper.leading[0, : size + self._predictors.size]
        sweeper.whitened[0] = np.linalg.solve(proposal.directions[:, :size].T, leading[:size] - proposal.centre)
        if self._predictors.variables:
            leading[size:] = self._predictors.at(leading[:size])
        accepted = np.zeros((len(sweeper.updates), len(sweeper.accepted) if sweeps else 0))
        growths, residuals = np.zeros((2, sweeps, len(proposal.batches) - 1))
        self._proposal = proposal
        self.trials = Trials(np.zeros((sweeps, size)), growths, residuals, accepted)
        self.window_statistics = np.zeros((sweeps, len(Gibbs.statistics)))

    def _advance(self, statistics: np.ndarray, thin: int, first: int, last: int) -> None:
        advance(self.sweeper, self._proposal, self.trials, self.recorder.compiled, statistics, thin, first, last)

    def warm_up(self, first: int, last: int) -> None:
        self._advance(self.window_statistics, 0, first, last)

    def sample(self, first: int, last: int) -> None:
        self._advance(self.statistics, self.thin, first, last)


def _batches(directions: np.ndarray, moves: Moves) -> np.ndarray:
    """Smaller batches are accepted more often. Each costs a density, so it gets as much work in following its moves."""
    size, count = len(directions), 1
    if moves.predictors.are_followed:
        length = moves.density_work / (_FOLLOWING_WORK * directions.shape[1])
        count = math.ceil(size / np.clip(length, _SMALLEST_BATCH, _LARGEST_BATCH))
    return np.arange(count + 1) * size // count


def _first_proposal(standard: Standardised, moves: Moves) -> Proposal:
    """A triangular root, with the coordinates that may be skewed first, so that they alone get the heavy tails."""
    is_hyperparameter = pack(np.full(x.size, x in standard.joint.hyperparameters) for x in standard.space.leading)
    sds = is_hyperparameter * np.linalg.norm(standard.root, axis=1)
    skewed = sds > _LEAST_SKEWED_SD
    slow = slow_moves(standard)
    size = len(sds) + len(slow.moves)
    steps = 3 if (sds > _LEAST_VAGUE_SD).any() else min(1, size)
    order = np.argsort(~skewed, kind="stable")
    centre, root = np.pad(standard.centre, (0, len(slow.moves))), np.eye(size)
    root[: len(sds), : len(sds)] = np.linalg.qr(standard.root[order].T).R.T[np.argsort(order)]
    directions = moves.predictors.extended(centre, root.T)
    return Proposal(centre, directions, _batches(directions, moves), int(skewed.sum()), steps, slow)


def _misfit(moves: np.ndarray, growths: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, float]:
    """The posterior's centre and sd in one batch of e, by regression on the proposals that were tried.

    The Laplace mode is off by a number of sds that grows with the data, and refused proposals say as much about
    that as accepted ones: the log density along a move is linear in the offset, and in the precision.
    """
    usable = np.abs(residuals) < _LARGEST_USABLE_CHANGE
    moves, residuals, size = moves[usable], residuals[usable], moves.shape[1]
    # Long moves show the tails, not the centre.
    weights = 1 / (1 + np.square(np.square(moves).sum(axis=1) / (3 * size + 6))) ** 2
    design, slopes = np.column_stack([moves, growths[usable]]), np.zeros(size + 1)
    for _ in range(3):  # Huber's weights
        misses = np.abs(residuals - design @ slopes)
        scale = 2 * np.median(misses) + 1e-12 if len(misses) else 1.0
        weighted = design.T * (weights * scale / np.maximum(misses, scale))
        slopes = np.linalg.solve(weighted @ design + np.eye(size + 1), weighted @ residuals)
    precision = float(np.clip(1 - slopes[-1], 0.5, 2))
    return slopes[:-1] / precision, precision**-0.5


def _refitted(proposal: Proposal, chains: Sequence[GibbsChain]) -> tuple[Proposal, float]:
    """The proposal after a window, and the most sds by which the centre of any batch has moved."""
    moves, growths, residuals, _ = map(np.concatenate, zip(*(chain.trials for chain in chains), strict=True))
    if len(proposal.batches) == 2:  # only over many coordinates does the curvature at the mode misjudge the typical one
        growths = np.zeros_like(growths)
    by_batch = np.split(moves, proposal.batches[1:-1], axis=1)
    offsets, sds = zip(*map(_misfit, by_batch, growths.T, residuals.T), strict=True)
    centre = proposal.centre + pack(offsets) @ proposal.directions[:, : len(proposal.centre)]
    directions = proposal.directions * np.repeat(sds, np.diff(proposal.batches))[:, None]
    return proposal._replace(centre=centre, directions=directions), max(math.hypot(*own) for own in offsets)


def _efficiency(acceptance: float) -> float:
    """Effective draws for each step of an independence sampler that accepts so often."""
    return acceptance / (2 - acceptance)


class Gibbs(TransitionKernel[GibbsChain]):
    """The warm-up gives up if it promises fewer effective draws for each sweep than `least_efficiency`."""

    method = "gibbs"
    statistics: ClassVar[dict[str, Merge]] = {"log_density": base.last, "acceptance": base.mean, "moved": base.mean}

    def __init__(self, transform: Standardised, least_efficiency: float) -> None:
        self.transform, self._least_efficiency = transform, least_efficiency
        self._moves = Moves(transform)
        self._proposal = _first_proposal(transform, self._moves)

    def new_chain(self, start: np.ndarray, rng: np.random.Generator) -> GibbsChain:
        return GibbsChain(self._moves, self._proposal, start, rng)

    def iteration_work(self) -> float:
        moves, proposal = self._moves, self._proposal
        steps = proposal.steps + len(proposal.batches) - 2
        # With several forests, the density is found afresh unless a step is accepted, as about half are.
        densities = steps + (0.5 if len(moves.updates) > 1 and not moves.conjugate else 0)
        following = _FOLLOWING_WORK * steps * proposal.batches[1] * proposal.directions.shape[1]
        proposing = steps * moves.predicting_work + float(following)
        return moves.update_work + proposing + densities * (moves.density_work + 200)

    def adapt(self, chains: Sequence[GibbsChain], request: Request) -> Iterator[Window]:
        if request.warmup != 0:
            yield from self._centre_proposal(chains, request)
        self._restart(chains, 0)

    def _restart(self, chains: Sequence[GibbsChain], sweeps: int) -> int:
        for chain in chains:
            chain.restart(self._proposal, sweeps)
        return sweeps

    def _centre_proposal(self, chains: Sequence[GibbsChain], request: Request) -> Iterator[Window]:
        size, asked = int(np.diff(self._proposal.batches).max()), request.warmup
        length = max(25, math.ceil((60 + 5 * size) / len(chains)))
        budget = _SETTLING + (_MOST_WINDOWS + 1) * length if asked is None else asked
        planned = _SETTLING + 3 * length if asked is None else asked
        done = min(_SETTLING, budget)
        yield Window(self._restart(chains, done), planned)
        settled = False
        while size and not settled and done + length <= budget:
            yield Window(self._restart(chains, length), planned)
            done += length
            self._proposal, moved = _refitted(self._proposal, chains)
            settled = moved < _CENTRED + 0.5 * (1 - self._acceptance(chains))
            if done > _PATIENCE * length and _efficiency(self._acceptance(chains)) < self._least_efficiency / 4:
                break
        acceptance = self._acceptance(chains)
        worst_block = _efficiency(self._least_block_acceptance(chains))
        if min(_efficiency(acceptance), _BLOCK_ALLOWANCE * worst_block) < self._least_efficiency:
            raise Obstacle(Cause.SLOW_MIXING, "its sweeps would mix slowly")
        # The updates of z move along the slow directions too, so those alone need fewer steps.
        if acceptance < (_GOOD_ACCEPTANCE if self.transform.space.leading_size else _GOOD_ACCEPTANCE / 2):
            steps = 2 * math.ceil(_GOOD_ACCEPTANCE / max(acceptance, 0.01)) - 1
            self._proposal = self._proposal._replace(steps=min(_MOST_STEPS, steps))
        # One more window tunes the random walk, if there is one. A warm-up that the user stated is run to its end.
        needed = length if self._proposal.steps > 1 else 0
        left = budget - done
        if asked is None or (request.warmup_is_ceiling and needed < left and settled):
            left = needed
        if left:
            yield Window(self._restart(chains, left), done + left)

    def _acceptance(self, chains: Sequence[GibbsChain]) -> float:
        """Of fresh proposals for the globals, in the latest window."""
        return float(np.mean([chain.window_statistics[:, 1] for chain in chains])) if self._proposal.steps else 1.0

    def _least_block_acceptance(self, chains: Sequence[GibbsChain]) -> float:
        """Of the block that was accepted least in the latest window, allowing for how short that was."""
        counts = np.sum([chain.trials.accepted for chain in chains], axis=0)
        sweeps = len(chains) * len(chains[0].window_statistics)
        worst = [
            own[:blocks].min() / sweeps for own, blocks in zip(counts, self._moves.block_counts, strict=True) if blocks
        ]
        return min(1.0, min(worst, default=1) + 1 / math.sqrt(sweeps))

    def report(self, chains: Sequence[GibbsChain], statistics: dict[str, np.ndarray]) -> Report:
        blocks = sum(self._moves.block_counts)
        moved = statistics["moved"] / blocks if blocks else np.ones_like(statistics["moved"])
        acceptance = statistics["acceptance"] if self._proposal.steps else moved
        how = "Gibbs sweeps in standardised coordinates"
        if self._moves.conjugate and self._moves.updates:
            how += ", with conjugate draws"
        return Report(
            how,
            {"log_density": statistics["log_density"], "acceptance": acceptance},
            {"block_acceptance": float(moved.mean()), "global_steps": self._proposal.steps},
        )

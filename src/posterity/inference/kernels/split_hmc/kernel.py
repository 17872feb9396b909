"""Sweeps that move a field's hyperparameters with z held fixed, and then z by Hamiltonian dynamics.

z is nearly standard normal, so that part of the dynamics is solved exactly, as a rotation, and only what is left over
is integrated in steps (Shahbaba, Lan, Johnson and Neal 2014). A quarter turn gives an independent draw.

The time goes into sparse solves and compiled densities, so the loop around them is plain Python.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import ClassVar, NamedTuple

import numpy as np

from posterity.inference.kernels import base
from posterity.inference.kernels.base import Chain, Merge, Report, TransitionKernel, Window, window_lengths
from posterity.inference.kernels.split_hmc.proposal import Proposal
from posterity.inference.obstacles import Cause, Obstacle
from posterity.inference.settings import Request
from posterity.inference.transforms.field import Field, FieldMap
from posterity.inference.transforms.field_lattice import Lattice, lattice_for

_WARMUP, _WINDOW_SHARES = 120, (0.04, 0.08, 0.13, 0.25, 0.5)
_TARGET_ACCEPTANCE, _MOST_STEPS = 0.85, 50
_FEWEST_DRAWS, _MOST_DRAWS = 40, 400  # to refit the proposal to
_LOW_ACCEPTANCE = 0.35  # fresh hyperparameters that are accepted less often than this get help from a random walk
_PYTHON_STEP, _PYTHON_MAP = 40_000, 200_000  # the interpreter's work in a step, and in a move of the hyperparameters
_LOG_DENSITY, _TURN_ACCEPTANCE, _HYPER_ACCEPTANCE = range(3)


class Tuning(NamedTuple):
    proposal: Proposal
    steps: int = 3  # in a quarter turn
    tries: int = 1  # at the hyperparameters in each sweep. Every second one is a random walk


class _State(NamedTuple):
    map: FieldMap
    z: np.ndarray
    position: np.ndarray
    log_density: float  # of the hyperparameters and z
    slope: np.ndarray  # with respect to the position


def _acceptance(change: float) -> float:
    return math.exp(min(change, 0)) if math.isfinite(change) else 0.0


class SplitHmcChain(Chain):
    def __init__(self, field: Field, lattice: Lattice, start: np.ndarray, rng: np.random.Generator) -> None:
        self._field, self._lattice, self.rng = field, lattice, rng
        self._density, self._curvature = field.space.gradient_kernel.workspace(), field.curvature.workspace()
        self.workspaces = [self._density, self._curvature]
        self._hyper, self._z = np.split(start.copy(), [len(field.hyper)])
        self.state = [self._hyper, self._z]
        self._latest_map: FieldMap | None = None

    def _map(self, hyper: np.ndarray) -> FieldMap:
        return self._lattice.map_at(hyper, self._density, self._curvature)

    def _at(self, own_map: FieldMap, z: np.ndarray) -> _State:
        position = own_map.position(z)
        value, slope = self._density(position)
        return _State(own_map, z, position, float(value[0]) + own_map.log_jacobian, slope.copy())

    def restart(self, tuning: Tuning, sweeps: int) -> None:
        """Take up a tuning, for a window of `sweeps` or, if that is 0, for the draws."""
        self._tuning = tuning
        self.window_statistics = np.zeros((sweeps, len(SplitHmc.statistics)))
        self.window_draws = np.zeros((sweeps, len(self._hyper)))

    def _move_hyperparameters(self, state: _State, walk: bool) -> tuple[_State, float]:
        proposal, current, correction = self._tuning.proposal, state.map.hyper, 0.0
        if walk:
            stride = 2 / math.sqrt(len(current)) * 0.2 ** self.rng.random()
            proposed = current + stride * proposal.root @ self.rng.standard_normal(len(current))
        else:
            proposed = proposal.draw(self.rng, current)
            correction = proposal.log_density(current, proposed) - proposal.log_density(proposed, current)
        new = self._at(self._map(proposed), state.z)
        chance = _acceptance(new.log_density - state.log_density + correction)
        return new if self.rng.random() < chance else state, chance

    def _turn(self, state: _State) -> tuple[_State, float]:
        steps = self._tuning.steps * (4 if self.rng.random() < 0.02 else 1)  # for where the usual step is unstable
        angle = math.pi / 2 / steps * self.rng.uniform(1.0, 1.35)  # past a quarter turn, errors tend to cancel
        cosine, sine, pull = math.cos(angle), math.sin(angle), state.map.pull
        new, momentum = state, self.rng.standard_normal(len(state.z))
        energy = 0.5 * momentum @ momentum - state.log_density
        momentum += angle / 2 * (pull(state.slope) + state.z)
        for step in range(steps):
            z, momentum = cosine * new.z + sine * momentum, cosine * momentum - sine * new.z
            new = self._at(state.map, z)
            if not math.isfinite(new.log_density):
                return state, 0.0
            momentum += angle / (2 if step == steps - 1 else 1) * (pull(new.slope) + z)
        chance = _acceptance(float(energy - 0.5 * momentum @ momentum) + new.log_density)
        return new if self.rng.random() < chance else state, chance

    def _sweeps(self, statistics: np.ndarray, thin: int, first: int, last: int) -> Iterator[tuple[int, _State]]:
        """The state after every `thin` sweeps, with the number of its row of statistics."""
        # A checkpoint may have moved the chain since its last slice.
        if self._latest_map is None or not np.array_equal(self._latest_map.hyper, self._hyper):
            self._latest_map = self._map(self._hyper)
        state = self._at(self._latest_map, self._z.copy())
        for number in range(first, last):
            row = statistics[number]
            row[_HYPER_ACCEPTANCE] = 1
            for _ in range(thin):
                for attempt in reversed(range(self._tuning.tries if len(self._hyper) else 0)):
                    state, row[_HYPER_ACCEPTANCE] = self._move_hyperparameters(state, walk=attempt % 2 == 1)
                state, row[_TURN_ACCEPTANCE] = self._turn(state)
            row[_LOG_DENSITY] = state.log_density
            yield number, state
        self._latest_map = state.map
        self._hyper[:], self._z[:] = state.map.hyper, state.z

    def warm_up(self, first: int, last: int) -> None:
        with np.errstate(all="ignore"):
            for number, state in self._sweeps(self.window_statistics, 1, first, last):
                self.window_draws[number] = state.map.hyper

    def sample(self, first: int, last: int) -> None:
        with np.errstate(all="ignore"):
            for number, state in self._sweeps(self.statistics, self.thin, first, last):
                self.recorder.record(number, *np.split(state.position, [self._field.globals]))


def steps_for(steps: int, acceptance: float) -> int:
    """The steps that would reach the target. The error in energy is near normal, and its sd goes as a step's square."""

    def error(chance: float) -> float:
        return NormalDist().inv_cdf(1 - max(chance, 1e-3) / 2)

    wanted = steps * math.sqrt(error(acceptance) / error(_TARGET_ACCEPTANCE))
    # A whole quarter turn is beyond that rule, so it is taken only where z is all but exactly normal.
    return 1 if wanted < 0.4 else min(_MOST_STEPS, max(2, math.ceil(wanted - 0.1)))


class SplitHmc(TransitionKernel[SplitHmcChain]):
    """The warm-up gives up if turns are accepted less often than `least_efficiency`."""

    method = "gibbs"  # it alternates two blocks, and is what that method does with a field
    statistics: ClassVar[dict[str, Merge]] = {"log_density": base.last, "turns": base.mean, "acceptance": base.mean}
    transform: Field

    def __init__(self, transform: Field, least_efficiency: float) -> None:
        self.transform, self._least_efficiency = transform, least_efficiency
        self._tuning = Tuning(Proposal(transform.reference[transform.hyper], transform.hyper_root))
        self._lattice = lattice_for(transform)

    def new_chain(self, start: np.ndarray, rng: np.random.Generator) -> SplitHmcChain:
        return SplitHmcChain(self.transform, self._lattice, start, rng)

    def iteration_work(self) -> float:
        laplace = self.transform.laplace
        step = self.transform.space.gradient_work + _PYTHON_STEP + 10 * len(laplace.hessian.rows)
        mapping = 3 * step + laplace.flops
        if self._lattice.spacing:
            mapping = (1 + len(self.transform.hyper)) * laplace.pattern.factor_entries
        return self._tuning.steps * step + self._tuning.tries * (step + _PYTHON_MAP + mapping)

    def adapt(self, chains: Sequence[SplitHmcChain], request: Request) -> Iterator[Window]:
        total = _WARMUP if request.warmup is None else request.warmup
        rates = np.ones(len(self.statistics))
        for length in filter(None, window_lengths(_WINDOW_SHARES, total)):
            for chain in chains:
                chain.restart(self._tuning, length)
            yield Window(length, total)
            rates = np.mean([chain.window_statistics for chain in chains], axis=(0, 1))
            proposal = self._tuning.proposal
            draws = np.concatenate([chain.window_draws for chain in chains])
            if len(draws) >= _FEWEST_DRAWS and draws.size:
                proposal = proposal.refitted(draws[:: math.ceil(len(draws) / _MOST_DRAWS)])
            tries = 3 if rates[_HYPER_ACCEPTANCE] < _LOW_ACCEPTANCE else 1
            self._tuning = Tuning(proposal, steps_for(self._tuning.steps, rates[_TURN_ACCEPTANCE]), tries)
        if rates[_TURN_ACCEPTANCE] < self._least_efficiency:
            raise Obstacle(Cause.SLOW_MIXING, "its sweeps would mix slowly")
        for chain in chains:
            chain.restart(self._tuning, 0)

    def report(self, chains: Sequence[SplitHmcChain], statistics: dict[str, np.ndarray]) -> Report:
        turns = statistics.pop("turns")
        return Report(
            "Gibbs sweeps in standardised coordinates, by sparse factorisation",
            statistics,
            {
                "block_acceptance": float(turns.mean()),
                "global_steps": self._tuning.tries,
                "block_steps": self._tuning.steps,
            },
        )

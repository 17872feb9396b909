"""The no-U-turn sampler as a transition kernel, with its adaptation.

All chains adapt together: at the end of each window their draws are pooled into one metric and one step size, so
four chains need a quarter of the warm-up that one would.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from posterity import graph as g
from posterity.compiler.access import SLACK, aligned
from posterity.compiler.kernel import Interpreted, Kernel
from posterity.inference.convoy import Convoy, suits_convoy
from posterity.inference.kernels import base
from posterity.inference.kernels.base import Chain, Merge, Report, TransitionKernel, Window, window_lengths
from posterity.inference.kernels.nuts import metric as metrics
from posterity.inference.kernels.nuts.loop import Seen, advance
from posterity.inference.kernels.nuts.metric import Metric
from posterity.inference.kernels.nuts.trajectory import POINT, Dynamics
from posterity.inference.randomness import new_state, normals
from posterity.inference.settings import NUTS, Request
from posterity.inference.transforms.base import GradientTransform

_SHORT_WARMUP, _FULL_WARMUP = 100, 600  # where the transform has whitened the posterior, and where it has not
_ANY_DEPTH = 1000
# Each window's share of the warm-up, whether the metric is refitted after it, and the greatest depth of its trees. A
# full warm-up has short windows first, while the chains are still finding the posterior and its scales. Their trees are
# shallow: a metric is fitted to gradients as well as draws, so it needs no trajectory to cross the posterior.
_SHORT_SCHEDULE = ((2, False, 5), (5, True, 6), (3, False, 7))
_FULL_SCHEDULE = (
    *((2, True, 4), (2, True, 4), (2, True, 4), (3, True, 5), (4, True, 5), (6, True, 5)),
    *((10, True, 6), (16, True, 7), (22, True, 8), (22, True, _ANY_DEPTH), (11, False, _ANY_DEPTH)),
)
_WIDEST_LOW_RANK = 20_000  # coordinates; their draws through a window have to be stored
_POORLY_WHITENED = 1.5  # how far the log step size may fall below that for a standard normal


class NutsChain(Chain):
    def __init__(
        self, functions: Sequence[Kernel], start: np.ndarray, rng: np.random.Generator, settings: NUTS, leading: int
    ) -> None:
        size, slots = len(start), 3 * (settings.max_depth + 2)
        stride = -(-size // SLACK) * SLACK
        self.workspaces = [function.workspace() for function in functions]
        density, noise = self.workspaces
        self.dynamics = Dynamics(
            density.handle,
            noise.handle,
            new_state(rng),
            centre=aligned(size),
            position=aligned(size),
            gradient=aligned(size),
            number=aligned(1),
            pool=aligned(slots * 3 * stride).reshape(slots, 3, stride),
            log_densities=np.zeros(slots),
            energies=np.zeros(slots),
            subtrees=np.zeros((settings.max_depth + 2, 4), np.int64),
            log_weights=np.zeros(settings.max_depth + 2),
        )
        self.dynamics.position[:] = start
        self.rng, self.settings, self._leading = rng, settings, leading

    def restart(self, metric: Metric, log_step: float, reversals: int, iterations: int, depth: int) -> None:
        """Take up a metric, centred where the chain stands, and begin a window with trees of at most this depth."""
        self._depth = min(depth, self.settings.max_depth)
        dynamics = self.dynamics
        dynamics.centre[:] = dynamics.position
        dynamics.pool[0, POINT] = 0
        self._metric = metric
        self._tuning = np.array([0, log_step, reversals, 0], float)
        self.state = [dynamics.random, dynamics.centre, dynamics.pool, dynamics.log_densities, self._tuning]
        size, span = len(metric.scale), metric.span
        self.seen = Seen(
            np.zeros((2, 2, size)), np.zeros((2, iterations, span)), np.zeros(iterations), np.zeros(iterations)
        )

    def _advance(self, thin: int, first: int, last: int) -> None:
        halvings = self.settings.max_halvings if thin else 0  # the step size is tuned on whole steps
        settings = (float(self.settings.target_accept), self._depth, halvings, thin, self._leading)
        state = (self.dynamics, self._metric, self._tuning, self.seen, self.recorder.compiled, self.statistics)
        advance(*state, settings, first, last)

    def warm_up(self, first: int, last: int) -> None:
        self._advance(0, first, last)

    def sample(self, first: int, last: int) -> None:
        self._advance(self.thin, first, last)


def _refitted(metric: Metric, chains: Sequence[NutsChain], low_rank: bool) -> Metric:
    count = len(chains[0].seen.log_steps)
    with np.errstate(all="ignore"):
        variances = sum(c.seen.sums[:, 1] / count - (c.seen.sums[:, 0] / count) ** 2 for c in chains)
        draws, gradients = np.stack([chain.seen.leading for chain in chains], axis=1)
        return metrics.fit(metric, np.sqrt(variances), draws, gradients, low_rank)


class Nuts(TransitionKernel[NutsChain]):
    """`note` is added to the transform's phrase in the printout."""

    method = "nuts"
    statistics: ClassVar[dict[str, Merge]] = {
        "log_density": base.last,
        "acceptance": base.mean,
        "gradients": base.total,
        "diverging": base.greatest,
        "at_max_depth": base.greatest,
        "energy": base.last,
        "halvings": base.greatest,
    }
    transform: GradientTransform

    def __init__(self, transform: GradientTransform, settings: NUTS, note: str = "") -> None:
        self.transform, self._settings, self._note = transform, settings, note
        space, key = transform.space, g.variable("key")
        self._functions = space.gradient_kernel, Interpreted([[key]], [[normals(key, space.size)]])

    def new_chain(self, start: np.ndarray, rng: np.random.Generator) -> NutsChain:
        return NutsChain(self._functions, start, rng, self._settings, self.transform.space.leading_size)

    def form_convoy(self, chains: Sequence[NutsChain]) -> Convoy | None:
        if len(chains) == 1 or not suits_convoy(self.transform.space):
            return None
        convoy = Convoy(self.transform.space, len(chains))
        for chain, handle in zip(chains, convoy.handles, strict=True):
            chain.dynamics = chain.dynamics._replace(density=handle)
        return convoy

    def halve_steps(self, chains: Sequence[NutsChain], settings: NUTS) -> None:
        """Take up settings that differ only in `max_halvings`, which the warm-up never reads."""
        self._settings = settings
        for chain in chains:
            chain.settings = settings

    def work(self, chains: Sequence[NutsChain], first: int, last: int, in_warm_up: bool) -> float:
        column = list(self.statistics).index("gradients")
        counts = (chain.seen.gradients if in_warm_up else chain.statistics[:, column] for chain in chains)
        step = self.transform.space.gradient_work + 0.5 * self._metric.directions.size
        return step * float(sum(own[first:last].sum() for own in counts))

    def adapt(self, chains: Sequence[NutsChain], request: Request) -> Iterator[Window]:
        size, leading, root = self.transform.space.size, self.transform.space.leading_size, self.transform.root
        widest = size if size <= _WIDEST_LOW_RANK else min(leading, _WIDEST_LOW_RANK)
        ideal_log_step = -0.25 * math.log(size)  # for a standard normal
        self._metric, self._log_step = metrics.diagonal(np.ones(size), widest), ideal_log_step
        done = 0
        if root is not None:
            done = _SHORT_WARMUP if request.warmup is None else request.warmup
            self._metric = metrics.from_root(root, size, widest if self.transform.coupled else leading)
            self._log_step += 0.5
            yield from self._windows(chains, done, done, whitened=True)
        whitening_failed = request.warmup is None and self._log_step < ideal_log_step - _POORLY_WHITENED
        if root is None or whitening_failed:
            length = _FULL_WARMUP if request.warmup is None else request.warmup
            padding = ((0, 0), (0, widest - self._metric.span))
            self._metric = self._metric._replace(directions=np.pad(self._metric.directions, padding))
            yield from self._windows(chains, length, done + length, whitened=False)
        for chain in chains:
            chain.restart(self._metric, self._log_step, 0, 0, _ANY_DEPTH)

    def _windows(self, chains: Sequence[NutsChain], total: int, planned: int, whitened: bool) -> Iterator[Window]:
        shares, refits, depths = zip(*(_SHORT_SCHEDULE if whitened else _FULL_SCHEDULE), strict=True)
        # A metric that is already good is replaced only by one from enough draws for a dense fit.
        fewest_draws = 2 * self.transform.space.leading_size + 10 if whitened else 10
        for length, refit, depth in zip(window_lengths(shares, total), refits, depths, strict=True):
            if not length:
                continue
            for chain in chains:
                chain.restart(self._metric, self._log_step, 3 if whitened else 0, length, depth)
            yield Window(length, planned)
            # The median, because a chain stuck in a corner would otherwise slow all the others.
            self._log_step = float(np.median([chain.seen.log_steps[length // 2 :].mean() for chain in chains]))
            draws = length * len(chains)
            if refit and length >= 4 and draws >= fewest_draws:
                self._metric = _refitted(self._metric, chains, low_rank=draws >= 100)

    def report(self, chains: Sequence[NutsChain], statistics: dict[str, np.ndarray]) -> Report:
        phrases = [f"NUTS{self.transform.phrase}"]
        if self._note:
            phrases.append(self._note)
        if self._settings.target_accept != NUTS.target_accept:
            phrases.append(f"target acceptance {self._settings.target_accept}")
        if self._settings.max_halvings:
            phrases.append("halving steps where needed")
        flags = {name: statistics[name] > 0 for name in ("diverging", "at_max_depth")}
        info = {"step_size": math.exp(self._log_step), "gradients_per_draw": float(statistics["gradients"].mean())}
        return Report(", ".join(phrases), statistics | flags, info)

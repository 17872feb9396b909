"""Run any transition kernel: start its chains, warm them up, draw, pause for a race, and extend the run on request."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from posterity.diagnostics.pilot import least_efficiency
from posterity.diagnostics.run import Run
from posterity.garbage import return_freed_memory
from posterity.inference.kernels.base import TransitionKernel
from posterity.inference.plan import Pilot
from posterity.inference.runner import Runner
from posterity.inference.settings import Request
from posterity.inference.store import Store

_PILOT_ITERATIONS, _FEWEST_PILOT_DRAWS = 100, 20
_SHORTEST_PART, _LONGEST_PART = 3, 50  # iterations between two looks at the work that a trial has taken


class Driver:
    """Each chain takes one of the random `streams`. Making a driver may raise the transform's `Obstacle`."""

    def __init__(self, kernel: TransitionKernel[Any], request: Request, streams: Sequence[np.random.Generator]) -> None:
        self.kernel, self._request, self._warmup = kernel, request, 0
        with request.progress.phase("compiling"), np.errstate(all="ignore"):
            starts = [kernel.transform.start(k, request.init[k], rng) for k, rng in enumerate(streams)]
            self.chains = [kernel.new_chain(start, rng) for start, rng in zip(starts, streams, strict=True)]
            self._record_in(Store(kernel.transform.model, kernel.transform.space, request))
            convoy = None if self.chains[0].callbacks else kernel.form_convoy(self.chains)
        if self._store.is_large:
            return_freed_memory()
        self.model, self._runner = kernel.transform.model, Runner(self.chains, request, convoy)
        self._windows = kernel.adapt(self.chains, request)
        with request.progress.phase("warm-up"):
            self._window, self._place = next(self._windows, None), 0
        self._drawn: int | None = None  # until the draws begin
        self._work = 0.0
        self._recent: list[tuple[float, int]] = []  # the work and the iterations of the latest parts

    @property
    def _thin(self) -> int:
        return self.kernel.stride * self._request.thin

    def _record_in(self, store: Store) -> None:
        self._store = store
        for chain, recorder in zip(self.chains, store.recorders, strict=True):
            chain.recorder = recorder
            chain.statistics = np.zeros((self._request.draws, len(self.kernel.statistics)))

    # The warm-up and the draws, in parts

    def _warm_up_further(self, most: int) -> None:
        """Up to so many iterations of the current window. Raises the kernel's `Obstacle` if it gives up."""
        if self._window and self._place < self._window.length:
            first, last = self._place, min(self._place + most, self._window.length)
            self._runner.warm_up(first, last, self._warmup - first, self._window.planned)
            self._count(self.kernel.work(self.chains, first, last, True), last - first)
            self._place, self._warmup = last, self._warmup + last - first
        if self._window and self._place == self._window.length:
            self._window, self._place = next(self._windows, None), 0

    def _begin_draws(self, thin: int, first: int) -> None:
        for chain in self.chains:
            chain.thin = thin
        self._runner.begin_draws(thin, first)
        self._drawn = first

    def _draw_until(self, last: int) -> None:
        first = self._drawn
        if first is None:
            first = 0
            self._begin_draws(self._thin, 0)
        with self._request.progress.phase("sampling"):
            self._drawn = self._runner.sample(last)
        if self._drawn > first:
            iterations = (self._drawn - first) * self.chains[0].thin
            self._count(self.kernel.work(self.chains, first, self._drawn, False), iterations)

    def _count(self, work: float, iterations: int) -> None:
        self._work += work
        self._recent = [*self._recent[-2:], (work, iterations)]

    @property
    def _pace(self) -> float:
        return sum(work for work, _ in self._recent) / max(1, sum(iterations for _, iterations in self._recent))

    @property
    def was_interrupted(self) -> bool:
        return self._runner.was_interrupted

    @property
    def work_of_draws(self) -> float:
        return self.kernel.work(self.chains, 0, self._drawn or 0, False)

    # What the planner can ask for

    def trial(self, work: float) -> Pilot:
        """Go on towards the end of the pilot, for about so much work. How far that leads never depends on the clock."""
        request, limit = self._request, self._work + work
        pilot = min(request.draws, max(_FEWEST_PILOT_DRAWS, _PILOT_ITERATIONS // self._thin))
        while (self._drawn or 0) < pilot and not self.was_interrupted:
            affordable = (limit - self._work) / self._pace if self._recent else _SHORTEST_PART
            if affordable <= 0:
                break
            # The pace can leap as a step size settles, so each part is at most a few times those that measured it.
            measured = sum(iterations for _, iterations in self._recent)
            part = int(max(min(affordable / 2, 3 * measured, _LONGEST_PART), _SHORTEST_PART))
            if self._window:
                with request.progress.phase("warm-up"):
                    self._warm_up_further(part)
            else:
                self._draw_until(min(pilot, (self._drawn or 0) + math.ceil(part / self._thin)))
        drawn = self._drawn or 0
        left = (request.draws - drawn) * self._thin + (
            max(self._window.planned - self._warmup, 0) if self._window else 0
        )
        if drawn < pilot:
            return Pilot(self._work, self._pace, left)
        efficiency = least_efficiency(self.model, self._store.draws(pilot)) / self._thin
        diverging = self._statistics(pilot).get("diverging", np.zeros(1))
        return Pilot(self._work, self.work_of_draws / (drawn * self._thin), left, efficiency, float(diverging.mean()))

    def discard_draws(self) -> None:
        """Count the draws so far as warm-up, so that the kernel may still be changed."""
        self._warmup += (self._drawn or 0) * self._thin
        self._drawn = None
        self._record_in(self._store.emptied())

    def warm_up(self) -> None:
        """Run the rest of the windows that the kernel asks for. Raises its `Obstacle` if it gives up."""
        with self._request.progress.phase("warm-up"):
            while self._window:
                self._warm_up_further(self._window.length)

    def sample(self) -> Run:
        """Make the rest of the draws."""
        if not self.was_interrupted:
            self._draw_until(self._request.draws)
        return self._run()

    def extend(self, factor: int) -> Run:
        """A run that is `factor` times as long as the last, with as many draws. The last run is left as it was.

        The kernel stays frozen, and the chains go on from where they stopped. So every `factor`-th of their draws so
        far becomes the start of the new run.
        """
        kept = self._request.draws // factor
        earlier = [chain.statistics[: kept * factor] for chain in self.chains]
        self._record_in(self._store.thinned(factor))
        for chain, table in zip(self.chains, earlier, strict=True):
            for column, merge in enumerate(self.kernel.statistics.values()):
                chain.statistics[:kept, column] = merge(table[:, column].reshape(kept, factor))
        self._begin_draws(factor * self.chains[0].thin, kept)
        self._draw_until(self._request.draws)
        return self._run()

    def _statistics(self, count: int) -> dict[str, np.ndarray]:
        table = np.stack([chain.statistics[:count] for chain in self.chains])
        return {name: table[..., k] for k, name in enumerate(self.kernel.statistics)}

    def _run(self) -> Run:
        kernel, request, count, thin = self.kernel, self._request, self._drawn or 0, self.chains[0].thin
        report = kernel.report(self.chains, self._statistics(count))
        return Run(
            kernel.method,
            self._store.draws(count),
            self._store.moments(count),
            report.statistics,
            self._warmup,
            interrupted=count < request.draws,
            how=f"{report.how}, keeping 1 in {thin}" if thin > 1 else report.how,
            problems=[*kernel.transform.problems(request.chains), *report.problems],
            info=report.info,
            seconds=request.progress.seconds,
        )

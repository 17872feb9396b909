"""Run chains in threads, in slices short enough for a progress bar and for Ctrl-C."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from posterity.blas import limit_this_thread
from posterity.compiler.thread_pool import thread_pool
from posterity.inference.convoy import Convoy
from posterity.inference.interrupts import deferred_interrupt
from posterity.inference.kernels.base import Chain
from posterity.inference.settings import Request

_SLICE_SECONDS = 0.1
# A black box that fails spoils its slice of draws, so that is at most this long, and this share of the draws so far.
_LONGEST_AT_RISK, _SHARE_AT_RISK = 50, 0.25


class Runner:
    """Advances all chains together. The clock decides only where slices end, which no draw depends on.

    A chain may start its next slice while others finish the last, so no thread waits, and all can soon stop at the
    same iteration. Threads beyond one for each chain work within the chains' kernels. The chains of a `convoy` each
    have a thread, but those mostly wait, and the threads that were asked for work within the convoy's kernel.

    Chains that call a Python function all run in the caller's thread. What it raises in warm-up is raised here. In
    sampling, the draws until then are kept, and the exception is left in its `Callback` for the caller to collect.
    """

    def __init__(self, chains: Sequence[Chain], request: Request, convoy: Convoy | None = None) -> None:
        self._chains, self._request, self._convoy = chains, request, convoy
        self._callbacks = chains[0].callbacks
        self._failures = [callback.failure for callback in self._callbacks]
        self._threads = 1 if self._failures else len(chains) if convoy else min(request.threads, len(chains))
        self._per_second = 0.0  # iterations or draws of every chain
        self._thin = 1  # iterations for each of those
        self.was_interrupted = False

    def _advance(
        self,
        work: Callable[[Any, int, int], None],
        count: int,
        report: Callable[[int], None],
        at_risk: bool = False,
        first: int = 0,
        pause: float = math.inf,
    ) -> int:
        """From iteration `first` to `count`, or to wherever all chains can stop once the clock passes `pause`."""
        ends = [first]  # of the slices so far
        seconds: list[list[float]] = [[] for _ in self._chains]  # that each chain took for each slice
        running: dict[Future[float], int] = {}
        finished = 0  # slices, by every chain

        def timed(chain: Chain, first: int, last: int) -> float:
            start = time.perf_counter()
            work(chain, first, last)
            if failure := next(filter(None, self._failures), None):
                raise _Failed(first, failure)
            return time.perf_counter() - start

        with deferred_interrupt(self._abandon) as pressed, contextlib.ExitStack() as stack:
            pool = self._start_threads(stack)
            while True:
                while ends[-1] < count and len(ends) - finished <= (2 if pool else 1) and not pressed.is_set():
                    if len(ends) > 1 and time.perf_counter() > pause:
                        break
                    ends.append(min(count, ends[-1] + self._slice_length(ends[-1], at_risk)))
                if finished == len(ends) - 1:
                    break
                for number, (chain, own) in enumerate(zip(self._chains, seconds, strict=True)):
                    if len(own) < len(ends) - 1 and number not in running.values():
                        if pool:
                            running[pool.submit(timed, chain, ends[len(own)], ends[len(own) + 1])] = number
                        else:
                            own.append(timed(chain, ends[len(own)], ends[len(own) + 1]))
                if self._convoy:
                    self._convoy.expect(len(running))
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    seconds[running.pop(future)].append(future.result())
                if min(map(len, seconds)) > finished:
                    self._note_pace(ends[finished + 1] - ends[finished], [own[finished] for own in seconds])
                    finished += 1
                    report(ends[finished])
        if pressed.is_set():
            raise _Interrupted(ends[-1])
        return ends[-1]

    def _start_threads(self, stack: contextlib.ExitStack) -> ThreadPoolExecutor | None:
        """The result runs the chains, unless they all take the caller's thread."""
        convoy, threads = self._convoy, self._request.threads
        teams = [[convoy.workspace]] if convoy else [chain.all_workspaces for chain in self._chains]
        for workspaces in teams:
            stack.enter_context(thread_pool(workspaces, threads // len(teams)))
        if self._threads == 1:
            return None
        # Entered after those, so that its threads have left the kernels before the pools close.
        pool = stack.enter_context(ThreadPoolExecutor(self._threads, initializer=limit_this_thread))
        if convoy:
            convoy.expect(len(self._chains))
            stack.callback(convoy.expect, 0)  # after an error, no chain may wait for one that will not come
        return pool

    def _slice_length(self, done: int, at_risk: bool) -> int:
        length = self._per_second * _SLICE_SECONDS
        return max(1, int(min(length, _LONGEST_AT_RISK, _SHARE_AT_RISK * done) if at_risk else length))

    def _abandon(self) -> None:
        """A second Ctrl-C does not wait for a slow function to finish the slice."""
        for failure in self._failures:
            failure[:] = failure or [KeyboardInterrupt()]

    def _note_pace(self, iterations: int, seconds: list[float]) -> None:
        elapsed = max(*seconds, sum(seconds) / self._threads)
        # Growing by steps guards against a first iteration that happened to be quick.
        self._per_second = min(iterations / elapsed, 8 * max(self._per_second, 10))

    def warm_up(self, first: int, last: int, before: int, total: int) -> None:
        """Part of a window, which follows `before` of the `total` iterations. Ctrl-C here has no draws to keep."""
        progress = self._request.progress
        try:
            self._advance(
                lambda c, *ends: c.warm_up(*ends),
                last,
                lambda n: progress.update("warm-up", (before + n) / total),
                first=first,
            )
            return
        except _Failed as stop:
            error = stop.failure.pop()
        raise error

    def begin_draws(self, thin: int, first: int) -> None:
        """Prepare for the draws from `first` on, and take up any that a checkpoint holds."""
        self._per_second *= self._thin / thin
        self._thin = thin
        checkpoint = self._request.checkpoint
        self._journal = checkpoint.journal(self._chains, thin) if checkpoint else None
        self._done = max(first, self._journal.restore() if self._journal else 0)

    def sample(self, last: int) -> int:
        """Make the draws up to `last`. The result is how many each chain has, which may be too few after Ctrl-C."""
        progress, draws, journal = self._request.progress, self._request.draws, self._journal
        exploring = [callback.exploring for callback in self._callbacks]
        for callback in self._callbacks:
            callback.exploring = False
        try:
            while self._done < last:
                self._done = self._advance(
                    lambda c, *ends: c.sample(*ends),
                    last,
                    lambda n: progress.update("sampling", n / draws),
                    bool(self._failures),
                    self._done,
                    journal.due if journal else math.inf,
                )
                if journal and (self._done == draws or time.perf_counter() > journal.due):
                    journal.save(self._done)
            return last
        except _Interrupted as stop:
            if not stop.done:
                raise
            if journal:
                journal.save(stop.done)
            self.was_interrupted = True
            return stop.done
        except _Failed as stop:
            if stop.done:
                return stop.done
            error = stop.failure.pop()
        finally:
            for callback, before in zip(self._callbacks, exploring, strict=True):
                callback.exploring = before
        raise error


class _Failed(Exception):
    def __init__(self, done: int, failure: list[BaseException]) -> None:
        self.done, self.failure = done, failure


class _Interrupted(KeyboardInterrupt):
    def __init__(self, done: int) -> None:
        self.done = done

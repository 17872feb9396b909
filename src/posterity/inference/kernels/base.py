"""What every transition kernel offers to the driver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from posterity.compiler.kernel import Workspace
from posterity.graph.routines.callback import Callback
from posterity.inference.convoy import Convoy
from posterity.inference.settings import Request
from posterity.inference.store import Recorder
from posterity.inference.transforms.base import Transform
from posterity.problems import Problem

# From a statistic as (draw, iteration), its value for each draw that stands for all those iterations.
Merge = Callable[[np.ndarray], np.ndarray]


def last(values: np.ndarray) -> np.ndarray:
    return values[:, -1]


def mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=1)


def total(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=1)


def greatest(values: np.ndarray) -> np.ndarray:
    return values.max(axis=1)


class Window(NamedTuple):
    """A stretch of the warm-up in which the kernel's tuning is fixed."""

    length: int
    planned: int  # the likely length of the whole warm-up, for the progress bar


@dataclass(frozen=True)
class Report:
    """What a kernel says of a finished run."""

    how: str  # a phrase for the printout
    statistics: dict[str, np.ndarray]  # as in `Run`
    info: Mapping[str, Any] = field(default_factory=dict)
    problems: Sequence[Problem] = ()


class Chain(ABC):
    """One chain's state. The driver gives it the three attributes that say where draws go."""

    recorder: Recorder
    statistics: np.ndarray  # (draw, statistic of the kernel)
    thin: int  # iterations for each draw

    rng: np.random.Generator
    workspaces: list[Workspace]  # of the compiled functions that it calls
    state: list[np.ndarray]  # all that an iteration changes besides `rng`, for a checkpoint

    @property
    def all_workspaces(self) -> list[Workspace]:
        return [*self.workspaces, self.recorder.workspace]

    @property
    def callbacks(self) -> list[Callback]:
        """The Python functions that it calls. Chains that have any must take turns in the caller's thread."""
        return [callback for workspace in self.all_workspaces for callback in workspace.kernel.callbacks]

    @abstractmethod
    def warm_up(self, first: int, last: int) -> None:
        """Make iterations `first` to `last` of the current window."""

    @abstractmethod
    def sample(self, first: int, last: int) -> None:
        """Make and record draws `first` to `last`."""


C = TypeVar("C", bound=Chain)


class TransitionKernel(ABC, Generic[C]):
    """The tuning that all chains share, and the policy that adapts it."""

    method: ClassVar[str]  # as `po.fit` names it
    statistics: ClassVar[Mapping[str, Merge]]  # the columns of a chain's `statistics`

    transform: Transform
    stride = 1  # iterations for each that the user's thinning counts

    def iteration_work(self) -> float:
        """Of one chain, with the present tuning. A kernel that never enters a race need not count it."""
        return 0.0

    def work(self, chains: Sequence[C], first: int, last: int, in_warm_up: bool) -> float:
        """Of all chains, for these iterations of the current window or for these draws."""
        return self.iteration_work() * len(chains) * (last - first) * (1 if in_warm_up else chains[0].thin)

    @abstractmethod
    def new_chain(self, start: np.ndarray, rng: np.random.Generator) -> C: ...

    def form_convoy(self, chains: Sequence[C]) -> Convoy | None:
        """Make the chains share each pass over the rows, if the kernel can and that is quicker."""
        return None

    @abstractmethod
    def adapt(self, chains: Sequence[C], request: Request) -> Iterator[Window]:
        """Prepare the chains for a window, yield it to be run, and learn from it; then freeze them for the draws.

        Raises an `Obstacle` if the warm-up shows that the kernel does not suit the posterior.
        """

    @abstractmethod
    def report(self, chains: Sequence[C], statistics: dict[str, np.ndarray]) -> Report:
        """`statistics` has each column as (chain, draw)."""


def window_lengths(shares: Sequence[float], total: int) -> list[int]:
    """Lengths in the given proportions that add up to `total`. Some may be 0."""
    ends = np.round(np.cumsum(shares) / sum(shares) * total).astype(int)
    return np.diff(ends, prepend=0).tolist()

"""Chains that take their gradients together, so that one pass over a large matrix serves them all.

Each chain runs in a thread of its own, and waits whenever it needs a gradient. Once all are waiting, one kernel finds
the gradient in each chain's *seat*. A chain keeps its seat, and no seat reads another, so its draws do not depend on
who rode with it.
"""

from __future__ import annotations

import ctypes
import threading
from functools import partial

from posterity import graph as g
from posterity.compiler.kernel import Kernel
from posterity.graph.analysis.cost import ENTRY_WORK, FEWEST_STREAMED_ENTRIES, matrix_entries
from posterity.structure.space import Space

_SEATS = 4  # More save little, since arithmetic then sets the pace. Further chains ride in further passes.
_FEWEST_ENTRIES = 2 * FEWEST_STREAMED_ENTRIES  # With fewer, waking the chains costs about what sharing saves.
_LEAST_SHARE = 0.5  # of a gradient's work, that the products with matrices must take
# As a gradient kernel is called: its table, its scratch space, the position, the log density and the gradient.
_Gradient = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)


def suits_convoy(space: Space) -> bool:
    """Whether most of a gradient's time goes in reading matrices that are too large for the caches.

    Threads must also be able to share the pass, or it would leave idle the cores that separate chains could use.
    """
    entries = matrix_entries([space.log_density])
    work = 2 * ENTRY_WORK * entries  # each is used for the density, and again for the gradient
    is_paced_by_memory = entries >= _FEWEST_ENTRIES and work >= _LEAST_SHARE * space.gradient_work
    return is_paced_by_memory and space.gradient_kernel.chunks >= _SEATS


class Convoy:
    """Each of the `handles` stands in for that of one chain's workspace of the space's `gradient_kernel`."""

    def __init__(self, space: Space, chains: int) -> None:
        positions, seats = g.replicate([space.log_density, *space.gradient], space.variables, min(chains, _SEATS))
        densities, gradients = [seat[0] for seat in seats], [x for seat in seats for x in seat[1:]]
        self.workspace = Kernel([positions], [densities, gradients]).workspace()
        self._seats = [array.reshape(len(seats), -1) for array in (*self.workspace.inputs, *self.workspace.outputs)]
        self._turn, self._expected = threading.Condition(), 0
        self._waiting: dict[int, tuple[int, ...]] = {}  # for each chain: where its position and its two results lie
        self._entrances = [_Gradient(partial(self._ride, chain)) for chain in range(chains)]
        self.handles = [(ctypes.cast(entrance, ctypes.c_void_p).value or 0, 0, 0) for entrance in self._entrances]

    def expect(self, chains: int) -> None:
        """From now on, a pass waits until so many chains are there."""
        with self._turn:
            self._expected = chains
            self._leave_if_full()

    def _ride(self, chain: int, table: None, scratch: None, *addresses: int) -> None:
        with self._turn:
            self._waiting[chain] = addresses
            self._leave_if_full()
            self._turn.wait_for(lambda: chain not in self._waiting)

    def _leave_if_full(self) -> None:
        if len(self._waiting) < self._expected:
            return
        for number in {chain // _SEATS for chain in self._waiting}:
            self._pass({chain % _SEATS: own for chain, own in self._waiting.items() if chain // _SEATS == number})
        self._waiting.clear()
        self._turn.notify_all()

    def _pass(self, riders: dict[int, tuple[int, ...]]) -> None:
        positions, densities, gradients = self._seats
        for seat, (position, _, _) in riders.items():
            ctypes.memmove(positions[seat].ctypes.data, position, positions[seat].nbytes)
        self.workspace()
        for seat, (_, density, gradient) in riders.items():
            ctypes.memmove(density, densities[seat].ctypes.data, densities[seat].nbytes)
            ctypes.memmove(gradient, gradients[seat].ctypes.data, gradients[seat].nbytes)

"""Decide which arrays live in memory, and fuse the rest into as few loops as the dependencies allow.

A kernel sees every array as flat. An elementwise operation, a gather or a matrix-vector product is a *lane* value:
it exists in registers, one vector at a time, inside whichever loop needs it. Work is therefore defined by *tasks*,
the places where lane values end: a store, or a reduction. Tasks over the same number of rows share a loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from posterity.compiler.access import room_for
from posterity.graph import Node, operation_of, walk

_CHEAP = ("add", "negative", "multiply", "square", "reshape", "buffer", "broadcast", "less", "less_equal", "equal")
_RECOMPUTED = 3  # cheap operations that a later loop repeats rather than stores
# Rows that come from main memory. A processor fetches ahead in only so many arrays at once, so tasks over so many rows
# share a loop only if they share some values.
_FEWEST_STREAMED_ROWS = 2**20


@dataclass(frozen=True)
class Location:
    """Where an array starts: in the scratch space (`argument` is None) or in an argument of the kernel."""

    argument: int | None
    offset: int
    tight: bool = False  # something else follows at once, so a short last vector must not be stored whole

    def shifted(self, by: int) -> Location:
        return Location(self.argument, self.offset + by, tight=True)


@dataclass(eq=False)
class Task:
    """Store `node` at `location` or, with no location, carry out the reduction or call that `node` is."""

    node: Node
    location: Location | None
    size: int
    needs: int  # a bit for each task that must come first, directly or not


@dataclass
class Fusion:
    """Tasks that run together: a loop over `size` rows, or scalar code."""

    size: int
    tasks: list[Task]
    lanes: list[Node] = field(default_factory=list)  # what the loop computes, in order; it loads anything else


def lane_arguments(node: Node) -> tuple[Node, ...]:
    """The arguments that a node, or the task that reduces to it, takes in registers."""
    return operation_of(node).lane_arguments(node)


def is_computed(node: Node) -> bool:
    """Whether a node is a lane value, which is in memory only if some task stores it."""
    return operation_of(node).execution == "lane"


def _roots(task: Task) -> Sequence[Node]:
    """The lane values that end in a task."""
    return [task.node] if task.location else lane_arguments(task.node)


def _related(tasks: list[Task]) -> list[list[Task]]:
    """The tasks in groups, of which no two compute or load the same rows."""
    groups: list[tuple[set[Node], list[Task]]] = []
    for task in tasks:
        read, stack = set[Node](), list(_roots(task))
        while stack:
            node = stack.pop()
            if node.size > 1 and node not in read:
                read.add(node)
                stack.extend(lane_arguments(node) if is_computed(node) else ())
        read.update([arg for node in (task.node, *read) for arg in node.args if arg.size > task.size])  # matrices
        joined = [group for group in groups if not read.isdisjoint(group[0])]
        groups = [group for group in groups if read.isdisjoint(group[0])]
        members = [member for _, own in joined for member in own]
        groups.append((read.union(*(nodes for nodes, _ in joined)), [*sorted(members, key=tasks.index), task]))
    return [members for _, members in groups]


def _packed(nodes: Sequence[Node], start: Location) -> Iterator[tuple[Node, Location]]:
    offset = 0
    for node in nodes:
        yield node, start.shifted(offset)
        offset += node.size


class Schedule:
    """The fusions of a kernel. Each argument is a list of nodes that lie end to end behind one pointer."""

    def __init__(self, inputs: Sequence[Sequence[Node]], outputs: Sequence[Sequence[Node]]) -> None:
        self.scratch_size = 0
        self.locations: dict[Node, Location] = {}
        for argument, nodes in enumerate(inputs):
            self.locations.update(_packed(nodes, Location(argument, 0)))
        self._tasks: list[Task] = []
        self._needs: dict[Node, int] = {}
        self._stored: dict[Node, int] = {}
        stores = [
            pair
            for argument, nodes in enumerate(outputs, len(inputs))
            for node, location in _packed(nodes, Location(argument, 0))
            for pair in (_packed(node.args, location) if node.op == "concatenate" else [(node, location)])
            if node.size
        ]
        for node in walk(node for node, _ in stores):
            self._needs[node] = self._prerequisites(node)
        for node, location in stores:
            self._store(node, location)
        self.fusions = self._ordered_fusions()
        self._fill_loops()

    def allocate(self, size: int) -> Location:
        location = Location(None, self.scratch_size)
        self.scratch_size += room_for(size)
        return location

    def _add(self, node: Node, location: Location | None, size: int, needs: int) -> int:
        """Add a task. Gives its own bit and those of the tasks that it `needs`."""
        self._tasks.append(Task(node, location, size, needs))
        return needs | 1 << len(self._tasks) - 1

    def _store(self, node: Node, location: Location) -> int:
        return self._add(node, location, node.size, self._needs[node])

    def _in_memory(self, node: Node) -> int:
        if not is_computed(node):
            return self._needs[node]
        if node not in self._stored:
            self.locations[node] = self.allocate(node.size)
            self._stored[node] = self._store(node, self.locations[node])
        return self._stored[node]

    def _prerequisites(self, node: Node) -> int:
        """Add the tasks that a node calls for. Gives those that must be done before it can be read, as bits."""
        execution, in_registers = operation_of(node).execution, lane_arguments(node)
        if node.op == "input" and node not in self.locations:
            raise ValueError(f"{node} is not an argument of the kernel")
        if execution not in ("given", "lane"):
            self.locations[node] = self.allocate(node.size)
        needs = 0
        if execution == "concatenation":
            for part, location in _packed(node.args, self.locations[node]):
                needs |= self._store(part, location)
            return needs
        for arg in node.args:
            needs |= self._needs[arg] if arg in in_registers else self._in_memory(arg)
        if execution in ("given", "lane"):
            return needs
        return self._add(node, None, in_registers[0].size if execution == "reduction" else 1, needs)

    def _ordered_fusions(self) -> list[Fusion]:
        """The tasks in an order that respects their needs, with as many as possible of one size in each fusion.

        A task's *generation* is the length of the longest chain of tasks of its own size that it needs. Tasks of one
        size and generation can share a loop, unless tasks of another size must come between them.
        """
        generations: dict[int, list[int]] = {}  # size -> the tasks of each generation, as bits
        for number, task in enumerate(self._tasks):
            known = generations.setdefault(task.size, [])
            generation = max((k + 1 for k, members in enumerate(known) if members & task.needs), default=0)
            known += [0] * (generation + 1 - len(known))
            known[generation] |= 1 << number
        waiting = dict(enumerate(self._tasks))
        fusions, done = [], 0
        while waiting:
            ready: dict[int, int] = {}
            for number, task in waiting.items():
                if not task.needs & ~done:
                    ready[task.size] = ready.get(task.size, 0) | 1 << number
            # Prefer a size whose next generation is wholly ready; otherwise split the shortest loop.
            pending = {size: next(bits & ~done for bits in generations[size] if bits & ~done) for size in ready}
            size = min(ready, key=lambda size: (size > 1 and bool(pending[size] & ~ready[size]), size))
            tasks = [waiting.pop(number) for number in list(waiting) if ready[size] >> number & 1]
            fusions += [
                Fusion(size, group) for group in (_related(tasks) if size >= _FEWEST_STREAMED_ROWS else [tasks])
            ]
            done |= ready[size]
        return fusions

    def _fill_loops(self) -> None:
        """List each loop's lane values. One that an earlier loop computed is stored there, unless it is cheap."""
        first: dict[Node, Fusion] = {}
        cost: dict[Node, int] = {}
        written: set[Node] = set()
        for fusion in (fusion for fusion in self.fusions if fusion.size > 1):
            seen: set[Node] = set()
            roots = [node for task in fusion.tasks for node in _roots(task)]
            stack = [(node, False) for node in reversed(roots)]
            while stack:
                node, finished = stack.pop()
                if finished:
                    fusion.lanes.append(node)
                    first.setdefault(node, fusion)
                    own = 1 if node.op in _CHEAP else _RECOMPUTED + 1
                    cost[node] = own + sum(cost.get(arg, 0) for arg in lane_arguments(node) if arg not in written)
                elif node.size > 1 and is_computed(node) and node not in seen and node not in written:
                    seen.add(node)
                    if node in first and cost[node] > _RECOMPUTED:
                        self._keep(node, first[node])
                        written.add(node)
                    else:
                        stack.append((node, True))
                        stack.extend((arg, False) for arg in reversed(lane_arguments(node)))
            for task in fusion.tasks:
                if (
                    task.location
                    and is_computed(task.node)
                    and self.locations.setdefault(task.node, task.location) == task.location
                ):
                    written.add(task.node)

    def _keep(self, node: Node, maker: Fusion) -> None:
        if node not in self.locations:
            self.locations[node] = self.allocate(node.size)
        maker.tasks.append(Task(node, self.locations[node], node.size, 0))

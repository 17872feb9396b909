"""Choose the order of rows from their index structure, so that gathers and scatters become whole-vector moves."""

from __future__ import annotations

import numpy as np

from posterity import graph as g
from posterity.compiler.access import FEWEST_SPECIALISED
from posterity.compiler.products import MOST_FACTORS
from posterity.graph import Node
from posterity.graph.analysis.rows import DATA_LEAVES, leaf_data, leaves, row_nodes, take_leaf, take_rows, with_leaves

_FEWEST_ROWS = 128
_ROWS_A_CELL = 32  # on average, for the cells of several factors to be worth one gather in place of theirs
_PADDING = 1.15  # the growth in rows that is accepted to leave the groups in their own order
_DEAR_ENTRIES, _DEAR_COLUMNS = 2**23, 16  # of a matrix that is better left in its order than copied
_FEW_LEVELS = 100  # on that many rows, so few are seldom summed one by one
_TILE = 4  # so many blocks take turns, so that an addition to a group's sum need not wait for the one before


class _Grouping:
    """An index that some gather uses, with a row for each level that occurs."""

    def __init__(self, index: Node) -> None:
        self.index = index
        counts = np.bincount(index.value)
        self.levels = np.flatnonzero(counts)
        self.counts = counts[self.levels]
        self.code = index.value if len(self.levels) == len(counts) else (np.cumsum(counts > 0) - 1)[index.value]
        self.example = np.empty(len(self.levels), int)
        self.example[self.code] = np.arange(index.size)

    def determines(self, leaf: Node) -> bool:
        """Whether the leaf is the same in all rows of a level."""
        if leaf.op not in DATA_LEAVES:
            return False
        if leaf.op == "gather" and leaf.args[1] is self.index:
            return True
        data = leaf_data(leaf)
        by_level = data[self.example]
        return np.array_equal(by_level[self.code[:256]], data[:256]) and np.array_equal(by_level[self.code], data)


def _groupings(rows: Node) -> list[_Grouping]:
    """The groupings whose levels repeat, the one with most levels first."""
    indices = dict.fromkeys(leaf.args[1] for leaf in leaves(rows) if leaf.op == "gather")
    groupings = [grouping for grouping in map(_Grouping, indices) if 2 * len(grouping.levels) <= rows.size]
    return sorted(groupings, key=lambda grouping: -len(grouping.levels))


def _with_cells(groupings: list[_Grouping], size: int) -> list[_Grouping]:
    """The groupings and, if those with fewest levels cross in only a few cells, the grouping by those cells."""
    if size < FEWEST_SPECIALISED or len(groupings) < 2:
        return groupings
    cells, most = groupings[-1], size // _ROWS_A_CELL
    for grouping in reversed(groupings[:-1]):
        if len(grouping.levels) > most or len(cells.levels) * len(grouping.levels) > size:
            break
        crossed = _Grouping(g.constant(cells.code * len(grouping.levels) + grouping.code, "integer"))
        if len(crossed.levels) > most:
            break
        cells = max(grouping, cells, crossed, key=lambda own: len(own.levels))  # one that nests the other will do
    return groupings if cells in groupings else sorted([*groupings, cells], key=lambda own: -len(own.levels))


def hoist(rows: Node) -> Node:
    """Compute once for each group whatever does not vary within it: a + b * x[g] + u[g] becomes one gather."""
    groupings = _with_cells(_groupings(rows), rows.size) if rows.size >= _FEWEST_ROWS else []
    if not groupings:
        return rows
    order = row_nodes(rows)
    within: dict[Node, list[_Grouping]] = {}  # the groupings whose levels each determine the node
    for node in order:
        if node.op in g.FUNCTIONS:
            within[node] = [f for f in groupings if all(f in within[arg] for arg in node.args if arg.shape)]
        else:
            within[node] = [grouping for grouping in groupings if grouping.determines(node)]

    def by_group(node: Node, grouping: _Grouping) -> Node:
        if node.is_constant or (node.op == "gather" and node.args[1] is grouping.index):
            return node
        return g.gather(g.buffer(take_rows(node, grouping.example)), grouping.code)

    def regrouped(node: Node) -> Node:
        parts: dict[_Grouping, list[Node]] = {}
        scalars, others, stack = [], [], [(node, 1)]
        while stack:
            part, sign = stack.pop()
            if not part.shape:
                scalars.append(sign * part)
            elif within[part]:
                parts.setdefault(within[part][0], []).append(sign * part)
            elif part.op in ("add", "negative"):
                stack.extend((arg, sign if part.op == "add" else -sign) for arg in reversed(part.args))
            else:
                others.append(sign * new(part))
        if parts:
            parts[min(parts, key=lambda grouping: len(grouping.levels))] += scalars
        return g.add_all([*(by_group(g.add_all(p), f) for f, p in parts.items()), *others, *([] if parts else scalars)])

    done: dict[Node, Node] = {}

    def new(node: Node) -> Node:
        if node not in done:
            if not node.shape or (not within[node] and node.op not in g.FUNCTIONS):
                done[node] = node
            elif within[node]:
                done[node] = by_group(node, within[node][0])
            else:
                done[node] = regrouped(node) if node.op == "add" else g.apply(node.op, *map(new, node.args))
        return done[node]

    # Visiting every node that is not inside a sum in order keeps the recursion shallow.
    inside_sum = {arg for node in order if node.op in ("add", "negative") for arg in node.args}
    for node in order:
        if not within[node] and node not in inside_sum:
            new(node)
    return new(rows)


def _blocks(counts: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """Deal groups into blocks of `width` lanes.

    Gives, as (block, lane), each lane's group, the first of the group's rows that it takes and how many; and
    whether every block holds consecutive groups.
    """
    groups = len(counts)
    if groups >= width:
        wanted = np.arange(-(-groups // width) * width).reshape(-1, width)
        group = np.minimum(wanted, np.arange(groups - width, groups))  # the last block overlaps the one before
        length = np.where(group >= wanted[:, :1], counts[group], 0)
        if length.max(axis=1).sum() * width <= _PADDING * counts.sum() and 2 * counts.max() <= MOST_FACTORS:
            return group, np.zeros_like(group), length, True
    # Cut the largest groups into runs, and put runs of like length together. Those from the same place within their
    # groups come together too, as they read the same stretch of a crossed factor, which then stays in the cache.
    longest = max(1, min(int(counts.sum()) // (32 * width), MOST_FACTORS // 2))
    runs = -(-counts // longest)
    group = np.repeat(np.arange(groups), runs)
    start = (np.arange(len(group)) - np.repeat(np.cumsum(runs) - runs, runs)) * longest
    length = np.minimum(counts[group] - start, longest)
    order, idle = np.lexsort((start / counts[group], -length)), (0, -len(group) % width)
    group, start, length = (np.pad(x[order], idle).reshape(-1, width) for x in (group, start, length))
    return group, start, length, False


def _vectors(depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each vector in turn: its block, and as a column, which of that block's `depth` steps it takes."""
    block = np.repeat(np.arange(len(depth)), depth)
    turn = np.arange(len(block)) - np.repeat(np.cumsum(depth) - depth, depth)
    interleaved = np.lexsort((block, turn, block // _TILE))
    block = block[interleaved]
    return block, ((turn[interleaved] + block % _TILE) % depth[block])[:, None]


def _order(groupings: list[_Grouping]) -> np.ndarray:
    """Of the rows, by the first grouping and then the second."""
    first = groupings[0]
    key = first.code if len(groupings) == 1 else first.code * len(groupings[1].levels) + groupings[1].code
    return np.argsort(key, kind="stable")


def _is_dear_to_reorder(leaf: Node) -> bool:
    """Whether it is a product with a matrix so large that reading it from memory sets the pace."""
    if leaf.op != "matvec":
        return False
    return leaf.args[0].size >= _DEAR_ENTRIES and leaf.args[1].size >= _DEAR_COLUMNS


def lay_out(rows: Node, width: int, summed_by: Node | None = None) -> Node:
    """The rows reordered, and padded with rows of weight 0, so that a vector holds one row of consecutive groups.

    The grouping with most levels is then read and summed a vector at a time. If it is fully crossed with a second,
    each vector also has a single level of that one. If the rows are to be `summed_by` the levels of some gather, only
    groupings within those levels come first, since scattered sums cost more than scattered reads.
    """
    found = leaves(rows)
    if rows.size < _FEWEST_ROWS or any(leaf.op not in (*DATA_LEAVES, "broadcast") for leaf in found):
        return rows
    groupings = _groupings(rows)
    if not groupings or any(leaf.op == "gather" and 2 * leaf.args[0].size > rows.size for leaf in found):
        return rows  # an effect for each row is best read in its own order
    if len(groupings[0].levels) <= _FEW_LEVELS and any(map(_is_dear_to_reorder, found)):
        return rows  # another order would save little time, and take a copy of the matrix
    if summed_by is not None:
        groupings.sort(key=lambda grouping: not grouping.determines(summed_by))
    first = groupings[0]
    group, start, length, consecutive = _blocks(first.counts, width)
    block, step = _vectors(length.max(axis=1))
    group_start = (np.cumsum(first.counts) - first.counts)[group]
    last = group_start + first.counts[group] - 1
    positions = g.constant(
        _order(groupings)[np.minimum((group_start + start)[block] + step, last[block])].reshape(-1), "integer"
    )

    def moved(leaf: Node) -> Node:
        if leaf.op != "gather" or leaf.args[1] is not first.index or (consecutive and first.code is first.index.value):
            return take_leaf(leaf, positions)
        lanes = (block[:, None] * width + np.arange(width)).reshape(-1)
        return g.gather(g.buffer(g.gather(leaf.args[0], first.levels[group.reshape(-1)])), lanes)

    [laid_out] = with_leaves([rows], {leaf: moved(leaf) for leaf in found})
    # Padding repeats real rows, so it is finite when they are, and a plain product removes it.
    is_real = (step < length[block]).reshape(-1)
    return laid_out if is_real.all() else is_real.astype(float) * laid_out

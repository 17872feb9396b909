"""The work of evaluating graphs, counted from their shapes so that it is the same on every machine.

The unit is about a nanosecond of compiled code on one core. It only has to rank plans, so a factor of two is no harm.
"""

from __future__ import annotations

from collections.abc import Sequence

from posterity.graph.node import Node, walk

_FREE = ("constant", "input", "reshape", "broadcast", "negative", "buffer")
_ARITHMETIC = ("add", "multiply", "times", "square", "select", "absolute", "maximum", "minimum", "sum", "concatenate")
_INDEXED = ("gather", "segment_sum", "cumsum")
_DENSE = ("factor", "solve", "solve_transposed", "cross")
_NARROWEST = 4  # a lone number takes as long as a vector of this many
ENTRY_WORK = 0.15  # of a product with a matrix, for each entry
FEWEST_STREAMED_ENTRIES = 2**20  # So many do not stay in a core's caches, and reading them sets the pace.


def matrix_entries(nodes: Sequence[Node]) -> int:
    """How many are read by all the products of a matrix and a vector."""
    return sum(node.args[0].size for node in walk(nodes) if node.op == "matvec")


def cost(nodes: Sequence[Node]) -> float:
    return sum(map(_own_cost, walk(nodes)))


def _own_cost(node: Node) -> float:
    if node.op in _FREE:
        return 0.0
    if node.op == "routine":
        return node.payload.work(node, cost)
    if node.op in ("matvec", "vecmat"):
        return ENTRY_WORK * node.args[0].size
    size = max(_NARROWEST, node.size if node.op == "gather" else max(part.size for part in (node, *node.args)))
    if node.op in _INDEXED:
        return 0.4 * size
    if node.op in _ARITHMETIC or node.kind == "boolean":
        return 0.1 * size
    if node.op in _DENSE:
        inner = node.args[0].shape[-2]  # each result takes about so many multiplications, or a third as many
        return 0.3 * size + node.size * (2 + inner * (0.02 if node.op == "factor" else 0.05))
    return 1.0 * size

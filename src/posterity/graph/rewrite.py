"""Make new graphs from old ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from posterity.graph.node import Node, variable, walk
from posterity.graph.operations.table import operation_of


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The node's operation on other arguments, simplified afresh."""
    if tuple(args) == node.args:
        return node
    return operation_of(node).rebuild(node, args)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots with some nodes replaced by others of the same shape."""
    new = dict(replacements)
    for node in walk(roots, stop=replacements):
        if node not in new:
            new[node] = rebuild(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def replicate(roots: Sequence[Node], variables: Sequence[Node], count: int) -> tuple[list[Node], list[list[Node]]]:
    """Copies of the roots, each in variables of its own: all those variables, copy by copy, and each copy's roots."""
    fresh = [{x: variable("replica", x.shape) for x in variables} for _ in range(count)]
    return [x for own in fresh for x in own.values()], [substitute(roots, own) for own in fresh]

"""Cut a loop over many rows into chunks that threads can run in any order.

The cut depends only on the data. Each chunk reduces into space of its own, and these are added up in the order of
the chunks, so that no result depends on which thread ran which.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from posterity.compiler.access import SLACK, access, room_for
from posterity.compiler.schedule import Fusion
from posterity.graph import Node
from posterity.graph.analysis.cost import FEWEST_STREAMED_ENTRIES

_MOST_CHUNKS = 16
_FEWEST_ROWS = 8192  # some microseconds of work, against a fraction of one to hand it over
_ROWS_PER_COPY = 16  # for each further copy of a sum, so that clearing and adding them costs a few percent at most
_ENTRIES_PER_ROW = 16  # so many entries of a large matrix count as one more row
_SHORTEST = SLACK * _MOST_CHUNKS  # rows of a chunk, so that rounding its length up leaves no other chunk empty


@dataclass(frozen=True)
class Chunks:
    """`windows` has a row for each chunk of each reduction: the first element that it reaches, how many it spans,
    and where its own copy of them starts. A last row gives the end of the copies.
    """

    count: int
    length: int
    windows: dict[Node, np.ndarray]


def _windows(node: Node, count: int, length: int) -> np.ndarray:
    first, span = np.zeros(count, int), np.full(count, node.size)
    if node.op == "segment_sum":
        index, starts = node.args[1].value.reshape(-1), np.arange(count) * length
        first = np.minimum.reduceat(index, starts)
        span = np.maximum.reduceat(index, starts) + 1 - first
    windows = np.zeros((count + 1, 3), np.int64)
    windows[:-1, 0], windows[:-1, 1], windows[1:, 2] = first, span, np.cumsum(room_for(span))
    return windows


def _weight(fusion: Fusion) -> int:
    """The work of a loop, in rows."""
    nodes = {*fusion.lanes, *(task.node for task in fusion.tasks if not task.location)}
    entries = [node.args[0].size for node in nodes if node.op in ("matvec", "vecmat")]
    return fusion.size + sum(size for size in entries if size >= FEWEST_STREAMED_ENTRIES) // _ENTRIES_PER_ROW


def divide(fusion: Fusion, width: int) -> Chunks | None:
    """The most chunks that are worth having, or None for one. A power of two suits the usual numbers of cores."""
    weight = _weight(fusion)
    most = min(_MOST_CHUNKS, weight // _FEWEST_ROWS, fusion.size // _SHORTEST)
    if most < 2:
        return None
    copies = {}  # how many doubles a chunk keeps for each element of a reduction
    for node in (task.node for task in fusion.tasks if not task.location):
        pattern = access(node.args[1], width).pattern if node.op == "segment_sum" else "uniform"
        if pattern != "contiguous":  # otherwise no two chunks add to one element, so none needs a copy
            copies[node] = width if pattern == "uniform" else 1
    count = 1 << most.bit_length() - 1
    while count > 1:
        length = -(-fusion.size // (count * SLACK)) * SLACK
        windows = {node: _windows(node, count, length) for node in copies}
        overlap = sum(copies[node] * max(0, own[:, 1].sum() - node.size) for node, own in windows.items())
        if overlap * _ROWS_PER_COPY <= weight:
            return Chunks(count, length, windows)
        count //= 2
    return None


def functions(width: int) -> str:
    """What a kernel needs to run chunks. A pool's first word is the function that shares them out."""
    V = f"<{width} x double>"
    return f"""
define internal void @run_chunks(ptr %pool, ptr %function, ptr %frame, i64 %count) noinline nounwind {{
entry:
%alone = icmp eq ptr %pool, null
br i1 %alone, label %loop, label %shared
shared:
%share = load ptr, ptr %pool
call void %share(ptr %pool, ptr %function, ptr %frame, i64 %count)
ret void
loop:
%chunk = phi i64 [0, %entry], [%next, %loop]
call void %function(ptr %frame, i64 %chunk)
%next = add i64 %chunk, 1
%again = icmp slt i64 %next, %count
br i1 %again, label %loop, label %exit
exit:
ret void
}}

; Whole vectors run past a window's end, where the copy holds zeros.
define internal void @add_copies(ptr %to, ptr %copies, ptr %windows, i64 %count) noinline nounwind #0 {{
entry:
br label %window
window:
%chunk = phi i64 [0, %entry], [%chunk.next, %added]
%row.at = getelementptr [3 x i64], ptr %windows, i64 %chunk
%row = load [3 x i64], ptr %row.at
%first = extractvalue [3 x i64] %row, 0
%span = extractvalue [3 x i64] %row, 1
%offset = extractvalue [3 x i64] %row, 2
%sums = getelementptr double, ptr %to, i64 %first
%copy = getelementptr double, ptr %copies, i64 %offset
br label %loop
loop:
%k = phi i64 [0, %window], [%next, %loop]
%sum.at = getelementptr double, ptr %sums, i64 %k
%part.at = getelementptr double, ptr %copy, i64 %k
%sum = load {V}, ptr %sum.at, align 8
%part = load {V}, ptr %part.at, align 8
%more = fadd {V} %sum, %part
store {V} %more, ptr %sum.at, align 8
%next = add i64 %k, {width}
%again = icmp slt i64 %next, %span
br i1 %again, label %loop, label %added
added:
%chunk.next = add i64 %chunk, 1
%others = icmp slt i64 %chunk.next, %count
br i1 %others, label %window, label %exit
exit:
ret void
}}
"""

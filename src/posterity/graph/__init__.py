"""Immutable array expressions, with a NumPy evaluator and symbolic derivatives.

Use it as `from posterity import graph as g`. Builders take nodes, numbers or arrays, and simplify as they go:
anything that does not depend on an input folds to a constant.
"""

from posterity.graph import arrays, elementwise, matrices
from posterity.graph.arrays import (
    assembled,
    broadcast_to,
    buffer,
    choose,
    combine,
    concatenate,
    cumsum,
    gather,
    index,
    join,
    largest,
    logsumexp,
    matrix_transpose,
    ravel,
    rearrange,
    reshape,
    segment_sum,
    stack,
    total,
    transpose,
    update,
)
from posterity.graph.derivatives import gradient
from posterity.graph.elementwise import (
    add_all,
    apply,
    equal,
    exp,
    expit,
    expm1,
    lgamma,
    log,
    log1p,
    log_ndtr,
    logaddexp,
    maximum,
    minimum,
    ndtr,
    softplus,
    sqrt,
    square,
    tanh,
    times,
    where,
)
from posterity.graph.evaluate import evaluate
from posterity.graph.exponential import matrix_exponential
from posterity.graph.functions import FUNCTIONS
from posterity.graph.matrices import (
    cholesky,
    cholesky_entries,
    definite_inverse,
    inverse_columns,
    matmul,
    solve_entries,
    solve_lower,
)
from posterity.graph.node import (
    Node,
    Shape,
    as_node,
    constant,
    dependents,
    inputs_of,
    show,
    uniform_value,
    variable,
    walk,
)
from posterity.graph.operations.table import operation_of
from posterity.graph.rewrite import rebuild, replicate, substitute
from posterity.graph.routines.scan import scan

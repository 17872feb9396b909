"""Kernels against the NumPy evaluator, at every vector width that this machine runs."""

import numpy as np
import pytest

from posterity import graph as g
from posterity.compiler import schedule
from posterity.compiler.access import access
from posterity.compiler.exponentials import with_shared_exponentials
from posterity.compiler.kernel import Interpreted, Kernel, kernel_for, tiered
from posterity.compiler.terms import block_totals
from posterity.processor import executable_processors

targets = pytest.mark.parametrize("target", executable_processors(), ids=lambda target: target.name)


def check(outputs, values, target):
    expected = np.concatenate([np.ravel(x) for x in g.evaluate(outputs, values)]).astype(float)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    for kind in (Kernel, Interpreted):
        workspace = kind([list(values)], [outputs], target=target).workspace()
        for _ in range(2):  # the second call would see sums left over from the first
            [found] = workspace(np.concatenate([np.ravel(value) for value in values.values()]))
            np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12 * scale, err_msg=kind.__name__)


def random_graph(rng):
    sizes = [1, int(rng.integers(2, 8)), int(rng.integers(8, 40)), int(rng.integers(40, 700))]
    inputs = [g.variable("s"), *(g.variable("x", (size,)) for size in sizes)]
    pool = list(inputs)

    def pick(like=None):
        choices = [node for node in pool if like is None or node.shape in ((), like.shape)]
        return choices[int(len(choices) * rng.uniform() ** 0.5)]

    def index(length, size):
        style = rng.integers(3)
        if style == 0 and length <= size:
            return rng.integers(size - length + 1) + np.arange(length)
        positions = rng.integers(size, size=length)
        return np.sort(positions) if style == 1 else positions

    for _ in range(14):
        x, size = pick(), int(rng.choice(sizes))
        match rng.integers(11):
            case 0 | 1:
                node = g.apply(str(rng.choice(["add", "multiply", "maximum", "minimum", "times"])), x, pick(x))
            case 2:
                node = g.apply(str(rng.choice(["tanh", "softplus", "expit", "sin", "log_ndtr", "absolute"])), x)
            case 3:
                node = g.where((x > 0.1) & ~(pick(x) < -1), g.log(x), pick(x))
            case 4:
                node = g.gather(x, index(size, x.size))
            case 5:
                node = g.segment_sum(g.ravel(x), index(x.size, size), size) / np.sqrt(x.size)
            case 6:
                node = g.total(x * rng.normal(size=x.shape)) / x.size
            case 7:
                node = g.gather(g.join([x, 0.5, pick()]), index(size, x.size + 2))
            case 8:
                node = g.cumsum(g.ravel(x)) / x.size
            case 9:
                node = rng.normal(size=(size, x.size)) / x.size @ g.ravel(x)
            case _:
                node = x / (1 + g.square(pick(x))) - rng.normal(size=x.shape)
        pool.append(node)
    return inputs, pool[-4:]


@targets
@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_and_their_gradients(seed, target):
    rng = np.random.default_rng(seed)
    inputs, outputs = random_graph(rng)
    gradients = g.gradient(g.add_all(g.total(g.apply("sin", node)) for node in outputs), inputs)
    check([*outputs, *gradients], {x: rng.normal(size=x.shape) for x in inputs}, target)


@targets
@pytest.mark.parametrize("op", sorted(g.FUNCTIONS))
def test_every_primitive_with_special_values_and_a_short_last_vector(op, target):
    special = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.5, 0.25, 2.5, 7.0]
    a, b = np.array(np.meshgrid(special, special)).reshape(2, -1)
    x, y = g.variable("x", a.shape), g.variable("y", a.shape)
    binary = op in ("add", "multiply", "times", "divide", "power", "maximum", "minimum", "equal", "logical_and")
    arguments = [x, y] if binary or op in ("less", "less_equal", "logical_or") else [x]
    arguments = {"select": [x, y, -x], "random": [x, g.constant(np.arange(a.size))]}.get(op, arguments)
    arguments = [x, y, 0.3 - x] if op.startswith("beta_ratio") else [x, y] if op == "log_wedge" else arguments
    scalar = g.apply(op, *(argument[-2] for argument in arguments))
    check([g.apply(op, *arguments), scalar], {x: a, y: b}, target)


@targets
@pytest.mark.parametrize("pattern", ["contiguous", "runs", "uniform", "general"])
@pytest.mark.parametrize("size", [5, 11, 300])
def test_each_index_pattern(pattern, size, target):
    rng, width = np.random.default_rng(1), target.width
    size += width
    index = {
        "contiguous": np.arange(2, size - 1),
        "runs": (rng.integers(size - width, size=(150, 1)) + np.arange(width)).ravel()[:-1],
        "uniform": np.repeat(rng.integers(size, size=150), width)[:-1],
        "general": rng.integers(size, size=1501),
    }[pattern]
    assert access(g.constant(index, "integer"), width).pattern == pattern
    x = g.variable("x", (size,))
    total = g.total(g.softplus(x[index] * rng.normal(size=len(index))))
    check([total, *g.gradient(total, [x])], {x: rng.normal(size=size)}, target)


@targets
@pytest.mark.parametrize("length", range(1, 18))
def test_neighbours_in_an_argument_do_not_leak(length, target):
    x, poison = g.variable("x", (length,)), g.variable("poison", (8,))
    values = {x: np.arange(length) + 1.0, poison: np.full(8, np.nan)}
    check([g.total(g.log(x)), 2 * x, g.segment_sum(x, np.arange(length) % 2, 2), g.exp(-x)], values, target)


def test_more_rows_and_other_constants_are_the_same_code():
    def text(rows, groups, scale):
        rng = np.random.default_rng(rows)
        u, b = g.variable("u", (groups,)), g.variable("b")
        total = g.total(g.exp(u[rng.integers(groups, size=rows)] + b * rng.normal(size=rows))) + g.square(b / scale)
        return Kernel([[u, b]], [[total, *g.gradient(total, [u, b])]]).text

    assert text(1000, 300, 2.5) == text(9000, 700, 17.0)


def test_an_input_that_is_left_out_keeps_its_value_in_each_workspace():
    x, scale = g.variable("x", (3,)), g.variable("scale", (3,))
    kernel = Kernel([[x], [scale]], [[x * scale]])
    first, second = kernel.workspace(), kernel.workspace()
    first(0, 2)
    second(0, 3)
    assert first([1, 2, 3])[0].tolist() == [2, 4, 6]
    assert second([1, 2, 3])[0].tolist() == [3, 6, 9]


def test_random_numbers_are_uniform_and_unrelated():
    from scipy import stats

    key, count = g.variable("key"), 100_000
    workspace = Kernel([[key]], [[g.apply("random", key, np.arange(count))]]).workspace()
    first, second = workspace(1.0)[0].copy(), workspace(2.0)[0].copy()
    assert stats.kstest(first, "uniform").pvalue > 1e-4
    for a, b in [(first, second), (first[1:], first[:-1]), (first[8:], first[:-8])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(count)


@pytest.mark.parametrize("order", [1, 2, 9, 30])
def test_dense_algebra_and_its_gradient(order):
    from posterity.graph import matrices

    rng = np.random.default_rng(order)
    a, v = g.variable("a", (order, order)), g.variable("v", (3, order))
    lower = matrices.factor(a @ g.transpose(a) + order * np.eye(order))
    solved = matrices.solve(lower, matrices.solve(lower, v), transposed=True)
    total = g.total(g.apply("sin", matrices.cross(solved, v))) + g.total(g.log(g.rearrange(lower, np.diagonal)))
    values = {x: rng.normal(size=x.shape) for x in (a, v)}
    gradients = g.gradient(total, [a, v])
    check([total, solved, *gradients], values, None)
    matrix = values[a] @ values[a].T + order * np.eye(order)
    np.testing.assert_allclose(g.evaluate([solved], values)[0], np.linalg.solve(matrix, values[v].T).T, atol=1e-12)
    step = {x: 1e-6 * rng.normal(size=x.shape) for x in values}
    above, below = (g.evaluate([total], {x: values[x] + s * step[x] for x in values})[0] for s in (1, -1))
    slope = sum((found * step[x]).sum() for x, found in zip(values, g.evaluate(gradients, values), strict=True))
    assert (above - below) / 2 == pytest.approx(slope, rel=1e-6)


def test_a_matrix_that_is_not_positive_definite_gives_nan():
    a = g.variable("a", (8, 8))
    [found] = Kernel([[a]], [[g.cholesky(a)[0, 0], g.cholesky(a)[7, 7]]]).workspace()(np.diag([1.0] * 7 + [-1]).ravel())
    assert np.isnan(found).all()


def runs(rng, rows, size, width):
    return (rng.integers(size - width + 1, size=(-(-rows // width), 1)) + np.arange(width)).ravel()[:rows]


@targets
@pytest.mark.parametrize("special", [0.5, 0.0, -1.0, 5e-324, 1e300, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("op", ["log", "softplus"])
def test_logarithms_that_are_multiplied_keep_special_values(op, special, target):
    rng, rows = np.random.default_rng(0), 403
    switch, index = (np.arange(rows) % 5 > 0) * 1.0, runs(rng, rows, 40, target.width)
    x = [g.variable("x", (rows,)) for _ in range(4)]
    terms = [g.apply(op, own) for own in x]
    outputs = [
        g.total(terms[0]),
        g.total(switch * (x[1] - 2.5 * terms[1])),
        g.total(-switch * terms[2]),
        g.segment_sum(-switch * terms[3], index, 40),
    ]
    assert Kernel([x], [outputs], target=target).text.count(f"= call <{target.width} x double> @{op}_excess") >= 3
    for row in (10, 11, rows - 1):  # switched off, on, and in the short last vector
        values = rng.exponential(size=rows)
        values[row] = special
        found = Kernel([x], [outputs], target=target).workspace()(np.tile(values, 4))[0]
        expected = np.concatenate([np.ravel(y) for y in g.evaluate(outputs, dict.fromkeys(x, values))])
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@targets
@pytest.mark.parametrize("rows", [2000, 16_000])
@pytest.mark.parametrize(("op", "value"), [("softplus", 0.0), ("softplus", -300.0), ("log", 1.49), ("log", 0.75)])
def test_long_products_neither_overflow_nor_lose_tiny_terms(op, value, rows, target):
    x, y = g.variable("x", (rows,)), g.variable("y", (rows,))
    outputs = [g.total(g.apply(op, x)), g.segment_sum(g.apply(op, y), np.arange(rows) % 8, 8)]
    [found] = Kernel([[x, y]], [outputs], target=target).workspace()(value)
    [one] = g.evaluate([g.apply(op, g.constant(value))], {})
    np.testing.assert_allclose(found, one * np.array([rows] + [rows / 8] * 8), rtol=1e-12)


@targets
def test_a_logarithm_that_is_also_used_otherwise_keeps_its_value(target):
    rng, x = np.random.default_rng(0), g.variable("x", (300,))
    stored, squared, later = g.softplus(x), g.softplus(2 * x), g.softplus(3 * x)
    outputs = [g.total(stored), stored, g.total(squared + g.square(squared)), g.total(later) * later]
    outputs += [g.total(rng.normal(size=300) * g.softplus(4 * x)), g.total(g.softplus(5 * x)), g.expit(-5 * x)]
    check(outputs, {x: 10 * rng.normal(size=300)}, target)


@targets
@pytest.mark.parametrize("rows", [128, 129, 255, 257, 1001])
def test_values_pass_between_the_stages_of_a_long_chain(rows, target):
    x = g.variable("x", (rows,))
    first = g.exp(x)
    second = g.apply("tanh", first + np.arange(rows) / rows)
    outputs = [first, g.total(second), g.softplus(second * x) * first + np.arange(rows)]
    assert "stage2" in Kernel([[x]], [outputs], target=target).text
    check(outputs, {x: np.random.default_rng(rows).normal(size=rows)}, target)


def test_a_tiered_workspace_compiles_after_many_runs_and_keeps_its_inputs():
    x, y = g.variable("x", (30,)), g.variable("y", (30,))
    workspace, values = tiered([[x], [y]], [[g.total(g.exp(x) * y)]]), np.linspace(-1, 1, 30)
    other = workspace.another()
    assert workspace(values, 2.0)[0] == pytest.approx(2 * np.exp(values).sum())
    assert isinstance(workspace.kernel, Interpreted)
    workspace.count(10**9)
    assert not isinstance(workspace.kernel, Interpreted)
    assert workspace(-2 * values)[0] == pytest.approx(2 * np.exp(2 * values).sum())
    assert isinstance(other.kernel, Interpreted)


@pytest.mark.parametrize(("rows", "runs", "kind"), [(100, 4000, Interpreted), (100, 10**8, Kernel), (10**6, 1, Kernel)])
def test_only_small_graphs_that_run_seldom_are_interpreted(rows, runs, kind):
    x = g.variable("x", (rows,))
    assert type(kernel_for(runs, [[x]], [[g.total(g.exp(x))]])) is kind


@targets
@pytest.mark.parametrize("count", [2, 11])
def test_products_that_share_a_matrix(target, count):
    rng = np.random.default_rng(0)
    matrix, values = rng.normal(size=(301, 5)), {g.variable("b", (5,)): rng.normal(size=5) for _ in range(count)}
    check([g.total(g.softplus(g.matmul(matrix, b))) for b in values], values, target)


@targets
@pytest.mark.parametrize("odd_one", [-128, 128, 0.5, -0.0, np.nan])
def test_long_columns_of_small_whole_numbers(target, odd_one):
    rng, x = np.random.default_rng(0), g.variable("x", (40_001,))
    column = np.append(rng.integers(-127, 128, x.size - 1), odd_one)
    with np.errstate(all="ignore"):
        check([x / (x * column)], {x: rng.normal(size=x.size)}, target)


@targets
@pytest.mark.parametrize("scale", [1, 30, 150])
def test_crossed_rows_share_their_exponentials(target, scale):
    rng, (person, item) = np.random.default_rng(0), np.divmod(np.arange(501 * 10), 10)
    a, b, signs = g.variable("a", (501,)), g.variable("b", (10,)), rng.choice([-1.0, 1.0], len(person))
    totals = block_totals([(g.softplus(signs * (a[person] + b[item])), person)], 501, target.width)
    [shared] = with_shared_exponentials([totals], target.width)
    assert all(node.op != "softplus" for node in g.walk([shared]))
    values = np.append(scale * rng.normal(size=500), 2000), scale * rng.normal(size=10)
    expected = np.bincount(person, np.logaddexp(0, signs * (values[0][person] + values[1][item])))
    [found] = Kernel([[a], [b]], [[shared]], target=target).workspace()(*values)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_long_loops_are_shared_only_by_tasks_that_read_the_same_rows(monkeypatch):
    monkeypatch.setattr(schedule, "_FEWEST_STREAMED_ROWS", 100)
    rng, x, b = np.random.default_rng(0), g.variable("x", (100,)), g.variable("b", (2,))
    matrix, alone = g.constant(rng.normal(size=(100, 2))), g.exp(b[0] * rng.normal(size=100))
    sums = [g.total(rows) for rows in (g.exp(x), g.exp(matrix @ b), alone, g.square(x), g.exp(matrix @ g.square(b)))]
    fusions = schedule.Schedule([[x, b]], [sums]).fusions
    groups = {frozenset(sums.index(task.node) for task in own.tasks) for own in fusions if own.size == 100}
    assert groups == {frozenset(group) for group in ([0, 3], [1, 4], [2])}


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_in_loops_that_are_kept_apart(seed, monkeypatch):
    monkeypatch.setattr(schedule, "_FEWEST_STREAMED_ROWS", 2)
    test_random_graphs_and_their_gradients(seed, executable_processors()[0])

"""Sparse factors against dense NumPy, on the structures that models produce."""

import itertools
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from posterity.linalg import Pattern, dense, ordering


@pytest.fixture(params=["panels", "lapack"])
def each_dense_method(request, monkeypatch):
    monkeypatch.setattr(dense, "_use_panels", lambda: request.param == "panels")


def from_cliques(cliques, size=None):
    """The pattern in which the nodes on each row of `cliques` are all joined."""
    size = size or int(cliques.max()) + 1
    pairs = np.concatenate([cliques[:, pair] for pair in itertools.combinations(range(cliques.shape[1]), 2)])
    keys = np.unique(pairs.max(axis=1) * size + pairs.min(axis=1))
    return size, keys // size, keys % size


def from_factors(*factors):
    offsets = np.cumsum([0, *(factor.max() + 1 for factor in factors[:-1])])
    return from_cliques(np.column_stack(factors) + offsets)


def diagonal(size):
    return size, np.empty(0, int), np.empty(0, int)


def blocks(count, width):
    return from_cliques(np.arange(count * width).reshape(width, count).T)


def nested(leaves, *spans):
    return from_factors(*(np.arange(leaves) // span for span in (*spans, 1)))


def fully_crossed(*levels):
    return from_factors(*np.indices(levels).reshape(len(levels), -1))


def crossed(rows, *levels):
    generator = np.random.default_rng(rows)
    return from_factors(*(generator.integers(count, size=rows) for count in levels))


def band(size, width):
    return from_cliques(np.arange(size - width)[:, None] + np.arange(width + 1))


def lattice(side):
    nodes = np.arange(side**2).reshape(side, side)
    links = [np.column_stack([grid[1:].ravel(), grid[:-1].ravel()]) for grid in (nodes, nodes.T)]
    return from_cliques(np.concatenate(links))


def random_pattern(size, density, seed=0):
    return size, *np.nonzero(np.tril(np.random.default_rng(seed).random((size, size)) < density, -1))


def side_by_side(first, second):
    return first[0] + second[0], *(np.concatenate([first[i], first[0] + second[i]]) for i in (1, 2))


STRUCTURES = {
    "one": diagonal(1),
    "diagonal": diagonal(40),
    "pair": blocks(1, 2),
    "slopes": blocks(30, 2),
    "wide slopes": blocks(13, 5),
    "nested": nested(236, 4),
    "three levels": nested(120, 12, 3),
    "small crossed": fully_crossed(101, 24),
    "three crossed": fully_crossed(50, 7, 3),
    "wide crossed": fully_crossed(150, 90),
    "crossed with gaps": crossed(5000, 200, 20),
    "large crossed": crossed(5000, 300, 130, 4),
    "band": band(80, 3),
    "lattice": lattice(18),
    "wide band": band(90, 20),
    "supernodes": blocks(3, 35),
    "full": blocks(1, 100),
    "two full": blocks(2, 100),
    "full beside others": side_by_side(blocks(1, 100), side_by_side(lattice(5), diagonal(3))),
    "random": random_pattern(300, 0.03),
}
WITH_DENSE_BLOCK = ["wide crossed", "large crossed", "full", "two full", "full beside others", "random"]
EVERY_KERNEL = ["diagonal", "wide slopes", "small crossed", "lattice", "supernodes", "large crossed", "full"]


def shuffled(structure, seed=0):
    size, rows, columns = structure
    generator = np.random.default_rng(seed)
    names, entries = generator.permutation(size), generator.permutation(len(rows))
    rows, columns = names[rows[entries]], names[columns[entries]]
    return size, np.maximum(rows, columns), np.minimum(rows, columns)


def random_values(structure, seed=0):
    """A diagonally dominant matrix, so that errors stay near rounding."""
    size, rows, columns = structure
    generator = np.random.default_rng(seed)
    entries = generator.normal(size=len(rows))
    sums = np.bincount(rows, abs(entries), size) + np.bincount(columns, abs(entries), size)
    return np.concatenate([sums + generator.uniform(0.2, 2.0, size), entries])


def as_dense(structure, values):
    size, rows, columns = structure
    matrix = np.diag(values[:size])
    matrix[rows, columns] = matrix[columns, rows] = values[size:]
    return matrix


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-13, strict=True)


def assert_matches_numpy(structure):
    size, rows, columns = structure
    values = random_values(structure)
    factor = Pattern(*structure).factor(values)
    matrix = as_dense(structure, values)
    inverse = np.linalg.inv(matrix)
    vectors = np.random.default_rng(1).normal(size=(11, size))
    assert_close(factor.log_determinant, np.linalg.slogdet(matrix)[1])
    assert_close(factor.solve(vectors), vectors @ inverse)
    assert_close(factor.solve(vectors[0]), inverse @ vectors[0])
    assert_close(factor.selected_inverse(), np.concatenate([inverse.diagonal(), inverse[rows, columns]]))
    root = factor.correlate(np.eye(size))
    assert_close(root.T @ root, inverse)
    assert_close(factor.correlate(vectors[0]), vectors[0] @ root)
    rebuilt = Pattern(*structure).factor(2 * values).with_entries(factor.entries)
    assert_close(rebuilt.log_determinant, np.linalg.slogdet(matrix)[1])
    assert_close(rebuilt.solve(vectors), vectors @ inverse)


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.usefixtures("each_dense_method")
def test_structures_match_numpy(name):
    assert_matches_numpy(STRUCTURES[name])
    assert_matches_numpy(shuffled(STRUCTURES[name]))


@pytest.mark.parametrize("density", [0.02, 0.1, 0.3, 0.9])
def test_random_patterns_match_numpy(density):
    for size in range(2, 100, 3):
        assert_matches_numpy(shuffled(random_pattern(size, density, seed=size)))


@pytest.mark.usefixtures("each_dense_method")
def test_dense_blocks_of_every_remainder_match_numpy():
    for size in range(1, 76):
        spread = np.random.default_rng(size).normal(size=(size, size))
        matrix = spread @ spread.T / size + np.eye(size)
        block, inverse = np.asfortranarray(np.tril(matrix)), np.full((size, size), np.nan, order="F")
        assert dense.factor(block)
        dense.invert(block, inverse)
        assert_close(np.tril(block), np.linalg.cholesky(matrix))
        assert_close(np.tril(inverse), np.tril(np.linalg.inv(matrix)))


def test_only_large_full_blocks_are_dense():
    assert [name for name in STRUCTURES if Pattern(*STRUCTURES[name]).dense_size] == WITH_DENSE_BLOCK


@pytest.mark.parametrize("name", STRUCTURES)
def test_predicted_entries_are_those_of_the_factor(name):
    structure = shuffled(STRUCTURES[name])
    pattern = Pattern(*structure)
    order = pattern._elimination.order if len(structure[1]) else np.arange(pattern.size)
    lower = np.linalg.cholesky(as_dense(structure, random_values(structure))[np.ix_(order, order)])
    counts = np.count_nonzero(lower, axis=0)
    assert pattern.factor_entries == counts.sum()
    counts[pattern.size - pattern.dense_size :] = np.arange(pattern.dense_size, 0, -1)
    assert pattern.flops == (counts**2).sum()


@pytest.mark.parametrize("name", ["slopes", "wide slopes", "nested", "three levels"])
def test_blocks_and_nested_factors_have_no_fill(name):
    size, rows, columns = shuffled(STRUCTURES[name])
    assert Pattern(size, rows, columns).factor_entries == size + len(rows)


def test_a_band_in_its_natural_order_has_no_fill():
    size, rows, columns = STRUCTURES["band"]
    assert Pattern(size, rows, columns).factor_entries == size + len(rows)


@pytest.mark.parametrize("library", ["qdldl", "scipy"])
def test_either_library_orders_well(library, monkeypatch):
    if library == "scipy":
        monkeypatch.setattr(ordering, "_amd", lambda: None)
    # Row by row, this lattice's factor would have a million entries.
    assert Pattern(*shuffled(lattice(100))).factor_entries < 250_000
    assert_matches_numpy(STRUCTURES["large crossed"])


@pytest.mark.parametrize("turn", [1, -1])
def test_the_largest_crossed_factor_is_eliminated_first(turn):
    generator = np.random.default_rng(0)
    people = np.repeat(np.arange(1500), 20)
    popularity = np.exp(generator.normal(size=500))
    items = generator.choice(500, len(people), p=popularity / popularity.sum())
    size, rows, columns = from_factors(*[people, items][::turn])
    is_person = (np.arange(size) < 1500)[::turn]
    order = Pattern(size, rows, columns)._elimination.order
    linked = order[np.isin(order, np.union1d(rows, columns))]
    assert is_person[linked[:1500]].all()


def test_a_slow_search_is_skipped_only_where_it_would_save_little(monkeypatch):
    generator = np.random.default_rng(0)
    people = generator.integers(3000, size=60_000)
    at_random = from_factors(people, generator.integers(400, size=len(people)))
    nearby = shuffled(from_factors(people, people // 8 + generator.integers(20, size=len(people))))
    searched = [Pattern(*structure).flops for structure in (at_random, nearby)]
    monkeypatch.setattr(ordering, "_SLOW_SEARCH", 0)
    assert Pattern(*nearby).flops == searched[1]
    monkeypatch.setattr(ordering, "_amd", lambda: pytest.fail("The library was asked for an order."))
    assert Pattern(*at_random).flops < 1.1 * searched[0]


def test_a_huge_factor_is_predicted_without_being_allocated():
    structure = crossed(150_000, 15_000, 6000)
    Pattern(*STRUCTURES["random"])  # Compiling allocates too.
    tracemalloc.start()
    try:
        pattern = Pattern(*structure)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert pattern.factor_entries > 10**7
    assert peak < 2 * pattern.factor_entries


def test_size_zero():
    pattern = Pattern(0, [], [])
    factor = pattern.factor(np.empty(0))
    assert (pattern.factor_entries, pattern.flops, factor.log_determinant) == (0, 0, 0)
    assert factor.solve(np.empty(0)).shape == factor.selected_inverse().shape == (0,)
    assert factor.correlate(np.empty((3, 0))).shape == (3, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EVERY_KERNEL)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -1e6, -1e300])
@pytest.mark.usefixtures("each_dense_method")
def test_one_bad_value_anywhere_gives_none(name, bad):
    structure = STRUCTURES[name]
    pattern, values = Pattern(*structure), random_values(structure)
    for index in np.concatenate([np.linspace(0, end - 1, 12, dtype=int) for end in (pattern.size, len(values))]):
        spoiled = values.copy()
        spoiled[index] = bad
        assert pattern.factor(spoiled) is None
    assert pattern.factor(np.zeros_like(values)) is None
    assert pattern.factor(values) is not None


@pytest.mark.parametrize("name", EVERY_KERNEL)
@pytest.mark.usefixtures("each_dense_method")
def test_definiteness_is_decided_at_the_smallest_eigenvalue(name):
    structure = STRUCTURES[name]
    pattern, values = Pattern(*structure), random_values(structure)
    smallest = np.linalg.eigvalsh(as_dense(structure, values))[0]
    on_diagonal = np.arange(len(values)) < pattern.size
    assert pattern.factor(values - (smallest - 1e-8) * on_diagonal) is not None
    assert pattern.factor(values - (smallest + 1e-8) * on_diagonal) is None


@pytest.mark.parametrize("name", EVERY_KERNEL)
def test_a_factor_shares_no_memory_with_its_caller(name):
    structure = STRUCTURES[name]
    values, vector = random_values(structure), np.ones(structure[0])
    factor = Pattern(*structure).factor(values)
    assert_close(values, random_values(structure))
    calls = [factor.selected_inverse, lambda: factor.solve(vector), lambda: factor.correlate(vector)]
    before = [call().copy() for call in calls]
    for array in [values, *(call() for call in calls)]:
        array[:] = np.nan
    for call, expected in zip(calls, before, strict=True):
        assert_close(call(), expected)
    assert (vector == 1).all()


@pytest.mark.parametrize("name", EVERY_KERNEL)
def test_threads_share_a_pattern(name):
    structure = STRUCTURES[name]
    matrices = [random_values(structure, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        factors = list(pool.map(Pattern(*structure).factor, matrices))
        inverses = list(pool.map(lambda factor: factor.selected_inverse(), factors))
    for values, inverse in zip(matrices, inverses, strict=True):
        assert_close(inverse, Pattern(*structure).factor(values).selected_inverse())


@pytest.mark.parametrize("name", EVERY_KERNEL)
def test_any_array_layout_is_accepted(name):
    size, rows, columns = structure = STRUCTURES[name]
    values = random_values(structure)
    strided = np.repeat(values, 2)[::2]
    strided.flags.writeable = False
    factor = Pattern(size, rows.astype(np.uint16), columns.astype(np.int32)).factor(strided)
    vectors = np.arange(3 * size).reshape(size, 3).T % 5
    assert_close(factor.solve(vectors), np.linalg.solve(as_dense(structure, values), vectors.T).T)
    assert factor.solve(np.empty((0, size))).shape == factor.correlate(np.empty((0, size))).shape == (0, size)


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([1], [1], "column < row"),
        ([0], [1], "column < row"),
        ([3], [0], "row < size"),
        ([1], [-1], "0 <= column"),
        ([1, 2, 1], [0, 0, 0], "twice"),
        ([1, 2], [0], "one length"),
        ([1.0], [0.0], "integers"),
    ],
)
def test_bad_patterns_are_refused(rows, columns, message):
    with pytest.raises(ValueError, match=message):
        Pattern(3, np.array(rows), np.array(columns))


@pytest.mark.parametrize("name", ["diagonal", "slopes"])
def test_wrong_shapes_are_refused(name):
    structure = STRUCTURES[name]
    pattern, values = Pattern(*structure), random_values(structure)
    with pytest.raises(ValueError, match="shape"):
        pattern.factor(values[1:])
    factor = pattern.factor(values)
    for method, shape in itertools.product([factor.solve, factor.correlate], [(1,), (pattern.size, 2), ()]):
        with pytest.raises(ValueError, match="shape"):
            method(np.ones(shape))


def test_small_blocks_load_no_library():
    script = """
import sys
import numpy as np
from posterity.linalg import Pattern, ordering
for rows, columns in [([], []), ([1, 2, 2, 4], [0, 0, 1, 3])]:
    factor = Pattern(5, rows, columns).factor(np.array([4.0] * 5 + [1.0] * len(rows)))
    factor.solve(np.ones(5)), factor.correlate(np.ones(5)), factor.selected_inverse()
print(sorted({"posterity.linalg.dense", "scipy.sparse"} & set(sys.modules)), ordering._amd.cache_info().misses)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[] 0\n"

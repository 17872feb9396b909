"""Threads within a kernel and across chains change no bit of any result, and leave nothing behind."""

import signal
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import posterity as po
from posterity import graph as g
from posterity.compiler.kernel import Kernel
from posterity.compiler.thread_pool import thread_pool
from posterity.inference import runner as chains
from posterity.processor import executable_processors


def pool_threads():
    return [thread for thread in threading.enumerate() if thread.name == "posterity-pool"]


def every_kind_of_task(rows, width):
    rng = np.random.default_rng(0)
    vectors = -(-rows // width)
    indices = [
        np.arange(rows) + 3,
        (np.sort(rng.integers(2000, size=vectors))[:, None] + np.arange(width)).ravel()[:rows],
        np.repeat(rng.integers(20, size=vectors), width)[:rows],
        np.repeat(np.sort(rng.integers(900, size=vectors)), width)[:rows],
        rng.integers(7, size=rows),
        rng.integers(300, size=rows),
        np.sort(rng.integers(5, 9000, size=rows)),
    ]
    inputs = [g.variable("u", (int(index.max()) + 2,)) for index in indices]
    b = g.variable("b", (3,))
    predictor = g.add_all(u[index] for u, index in zip(inputs, indices, strict=True)) + rng.normal(size=(rows, 3)) @ b
    total = g.total(g.softplus(predictor))
    noise = g.apply("random", b[0], np.arange(rows))
    by_group = g.segment_sum(g.softplus(predictor + 1), indices[1], inputs[1].size)
    outputs = [total, *g.gradient(total, [*inputs, b]), by_group, g.total(g.log(noise)), predictor * noise, b]
    return {x: rng.normal(size=x.shape) for x in [*inputs, b]}, outputs


@pytest.mark.parametrize("target", executable_processors(), ids=lambda target: target.name)
def test_chunks_are_right_and_the_same_with_any_number_of_threads(target):
    values, outputs = every_kind_of_task(70_003, target.width)
    kernel = Kernel([list(values)], [outputs], target=target)
    assert kernel.chunks >= 4
    workspace, point = kernel.workspace(), np.concatenate(list(values.values()))
    alone = workspace(point)[0].copy()
    expected = np.concatenate([np.ravel(x) for x in g.evaluate(outputs, values)])
    np.testing.assert_allclose(alone, expected, rtol=1e-11, atol=1e-12)
    for threads in (2, 3, 40):
        with thread_pool([workspace], threads):
            assert len(pool_threads()) == min(threads, kernel.chunks) - 1
            for _ in range(15):
                workspace(-point)  # so that a chunk that was skipped would show
                assert np.array_equal(workspace(point)[0], alone)
        assert not pool_threads()
    assert np.array_equal(workspace(point)[0], alone)


@pytest.mark.parametrize(("rows", "columns", "chunks"), [(2049, 520, 2), (10_001, 500, 8)])
def test_few_rows_of_a_large_matrix_are_cut_into_chunks(rows, columns, chunks):
    rng = np.random.default_rng(0)
    matrix, point, b = rng.normal(size=(rows, columns)), rng.normal(size=columns), g.variable("b", (columns,))
    kernel = Kernel([[b]], [g.gradient(g.total(g.softplus(matrix @ b)), [b])])
    assert kernel.chunks >= chunks
    workspace = kernel.workspace()
    with thread_pool([workspace], 3):
        np.testing.assert_allclose(workspace(point)[0], expit(matrix @ point) @ matrix, atol=1e-10)


def scatter(rows, groups):
    x = g.variable("x", (rows,))
    return Kernel([[x]], [[g.segment_sum(g.exp(x), np.random.default_rng(0).integers(groups, size=rows), groups)]])


def test_the_number_of_chunks_changes_no_code_and_falls_as_their_sums_grow():
    few, many = scatter(20_001, 300), scatter(300_001, 400)
    assert (few.chunks, many.chunks) == (2, 16)
    assert few.text == many.text
    assert [scatter(300_000, groups).chunks for groups in (5000, 16_000)] == [4, 2]
    assert scatter(10_000, 300).chunks == 1


@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_draws_do_not_depend_on_the_threads(method, monkeypatch):
    rng, rows, most = np.random.default_rng(0), 34_000, []
    group, x = rng.integers(400, size=rows), rng.normal(size=rows)
    y = rng.logistic(size=rows) < x + rng.normal(size=400)[group]
    data = pd.DataFrame({"y": y.astype(int), "x": x, "group": group})
    note = chains.Runner._note_pace
    monkeypatch.setattr(chains.Runner, "_note_pace", lambda *given: (most.append(len(pool_threads())), note(*given)))

    def draws(threads):
        most.clear()
        settings = {"chains": 1, "draws": 20, "warmup": 20, "seed": 1, "progress": False}
        with pytest.warns(UserWarning):  # so few draws have problems
            fit = po.fit("y ~ x + (1 | group)", data, family="bernoulli", method=method, threads=threads, **settings)
        assert set(most) == {threads - 1}
        return np.concatenate([np.ravel(fit[name]) for name in fit.names])

    alone = draws(1)
    assert np.array_equal(draws(2), alone)
    assert np.array_equal(draws(3), alone)


class Counter:
    """A chain that notes its iterations, and calls `then` on reaching the hundredth."""

    callbacks = ()

    def __init__(self, then=None):
        self.all_workspaces, self.made, self._then = [scatter(20_000, 300).workspace()], [], then

    def sample(self, first, last):
        self.all_workspaces[0]()
        self.made += range(first, last)
        if self._then and first <= 100 < last:
            self._then()


def runner(counters, threads, draws, update=lambda phase, share: None):
    request = SimpleNamespace(
        checkpoint=None, threads=threads, draws=draws, thin=1, progress=SimpleNamespace(update=update)
    )
    made = chains.Runner(counters, request)
    made.begin_draws(1, 0)
    return lambda: made.sample(draws)


@pytest.mark.parametrize("threads", [1, 2, 3, 6])
def test_every_chain_makes_every_iteration_once_and_in_order(threads):
    counters, shares = [Counter() for _ in range(3)], []
    assert runner(counters, threads, 5000, lambda phase, share: shares.append(share))() == 5000
    assert all(counter.made == list(range(5000)) for counter in counters)
    assert shares == sorted(set(shares))
    assert shares[-1] == 1


@pytest.mark.parametrize("threads", [1, 2, 6])
def test_ctrl_c_stops_all_chains_at_one_iteration(threads):
    counters = [Counter() for _ in range(3)]
    count = runner(counters, threads, 10**9, lambda phase, share: signal.raise_signal(signal.SIGINT))()
    assert 0 < count < 100
    assert all(counter.made == list(range(count)) for counter in counters)
    assert not pool_threads()


@pytest.mark.parametrize("threads", [1, 2, 6])
def test_an_error_in_a_chain_ends_the_run_and_its_threads(threads):
    counters, before = [Counter(), Counter(lambda: 1 / 0), Counter()], threading.active_count()
    with pytest.raises(ZeroDivisionError):
        runner(counters, threads, 10**6)()
    assert threading.active_count() == before
    assert not any(counter.all_workspaces[0].pool[0] for counter in counters)

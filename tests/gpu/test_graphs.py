"""Steps that are replayed as CUDA graphs, and indices that a step cannot check by waiting."""

import gc

import numpy as np
import pytest

from toolkit import UserError, losses, nn, ops, optim, schedules
from toolkit.backend import Backend, namespace
from toolkit.backend.cuda import program
from toolkit.errors import KernelWarning
from toolkit.nn.mode import noise, training_pass
from toolkit.train import batch_loss
from toolkit.train.diagnostics import self_check
from toolkit.train.update_rules import UpdateRule

pytestmark = pytest.mark.filterwarnings("error::toolkit.errors.KernelWarning")

RATE = schedules.cosine_decay(0.05, 9)
CHAINS = {
    "clipped": lambda: optim.chain(optim.clip_by_global_norm(0.5), optim.adamw(RATE)),
    "if_finite": lambda: optim.apply_if_finite(optim.adam(RATE)),
    "sam": lambda: optim.sam(optim.sgd(RATE)),
    "prodigy": lambda: optim.prodigy(),
    "polyak": lambda: optim.polyak_sgd(),
    "noise": lambda: optim.chain(optim.add_noise(), optim.sgd(RATE)),
    "soap": lambda: optim.soap(RATE, precondition_frequency=3),
}


class Sampler(nn.Module):
    """It has running statistics, a constant, and both kinds of randomness."""

    static = True

    def __init__(self):
        parts = nn.Linear(3, 6, False), nn.BatchNorm(6), nn.Dropout(0.3), nn.Linear(6, 4)
        self.layers = nn.Sequential(*parts)

    def __call__(self, x):
        return self.change(self.layers(x))

    def change(self, x):
        return x * ops.constant_like(np.arange(4.0), x) + noise(x)


def train(model, chain, graph, steps=12, spoilt=None, read_every=5, **settings):
    """Every third batch is short, and so has a graph of its own."""
    backend = Backend(name="cupy", graph=graph, **settings)
    learner, unread, read = self_check.classifier(model, CHAINS[chain](), backend), [], []
    learner.skips_non_finite = chain == "if_finite"
    with backend.active():
        for step in range(steps):
            x = np.random.default_rng(step).standard_normal((5 if step % 3 == 2 else 8, 3))
            batch = x * (np.nan if step == spoilt else 1), (x[:, 0] > 0) + 2 * (x[:, 1] > 0)
            unread.append(learner.update(*map(backend.to_device, batch), step))
            if len(unread) == read_every or step == steps - 1:
                read, unread = read + learner.read(unread, len(read)), []
    return repr(read), {name: np.asarray(x).tobytes() for name, x in learner.state_dict().items()}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_graph_gives_the_bits_of_the_eager_step(gpu, chain, monkeypatch):
    monkeypatch.setattr(program, "_WINDOW", 4)
    monkeypatch.setattr(batch_loss, "_ROWS_A_PAGE", 3)
    assert train(Sampler(), chain, True) == train(Sampler(), chain, False)


@pytest.mark.parametrize("settings", [{"tf32": True}, {"matmul": "bfloat16"}, {"fused": False}])
def test_it_does_in_every_precision_and_for_the_plain_code(gpu, settings):
    graphed, eager = (train(Sampler(), "clipped", x, **settings) for x in (True, False))
    assert graphed == eager


@pytest.mark.parametrize("spoilt", [1, 3, 7], ids=["captured", "checked", "replayed"])
@pytest.mark.parametrize("chain", ["clipped", "if_finite"])
def test_a_batch_that_is_not_finite_is_dealt_with_alike(gpu, chain, spoilt):
    graphed, eager = (train(Sampler(), chain, x, 10, spoilt, 10) for x in (True, False))
    assert graphed == eager
    assert graphed[0].count("BatchLoss") == (spoilt if chain == "clipped" else 10)


@pytest.mark.parametrize("chain", CHAINS)
def test_the_optimizer_is_in_the_graph_unless_it_needs_the_hosts_numbers(substitute, chain):
    with substitute.counting() as done:
        train(Sampler(), chain, True)
    replayed = {each.name for each in done if each.replayed}
    assert {"drop", "move_statistics"} <= replayed
    assert ("run" in replayed) == (chain not in ("polyak", "noise", "soap"))


class Unpromised(Sampler):
    pass


class Waiting(Sampler):
    static = True

    def change(self, x):
        return x / float(abs(x.data).max())


class Uploading(Sampler):
    static = True

    def change(self, x):
        return x * namespace(x.data).asarray(np.arange(4.0), x.dtype)


class Annealed(Sampler):
    static = True

    def change(self, x):
        return x / (1 + training_pass().step)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Unpromised, "Unpromised does not say `static = True`"),
        (Waiting, "waits, uploads"),
        (Uploading, "waits, uploads"),
        (Annealed, "first replay differs from the eager step"),
    ],
)
def test_a_step_that_cannot_be_replayed_warns_once_and_runs_eagerly(gpu, model, reason):
    with pytest.warns(KernelWarning, match=reason) as caught:
        found = train(model(), "clipped", True)
    assert (len(caught), found) == (1, train(model(), "clipped", False))


def test_a_rule_of_ones_own_is_called_at_every_step(gpu, monkeypatch):
    class Counting(UpdateRule):
        def step(self, loss, closure):
            calls.append(super().step(loss, closure))

    calls, expected = [], train(Sampler(), "clipped", False)
    monkeypatch.setattr(self_check, "UpdateRule", Counting)
    # The third step of each of the two shapes is made twice.
    assert (train(Sampler(), "clipped", True), len(calls)) == (expected, 12 + 2)


def wide_steps(graph):
    """Steps whose arrays take 48 MB, beside cuBLAS's workspace. Gives the weights."""
    backend = Backend(name="cupy", graph=graph)
    learner = self_check.classifier(nn.MLP(4, 2, [1000]), optim.sgd(0.1), backend)
    batch = backend.xp.ones((3000, 4), "f"), backend.xp.zeros(3000, int)
    with backend.active():
        learner.read([learner.update(*batch, step) for step in range(5)], 0)
    return learner.weights.params.flat.get().tobytes()


def used_memory(gpu):
    gc.collect()
    gpu.get_default_memory_pool().free_all_blocks()
    free, total = gpu.cuda.runtime.memGetInfo()
    return total - free


def test_a_graph_gives_its_memory_back_and_gives_way_where_there_is_no_room(substitute, gpu):
    expected, before = wide_steps(False), used_memory(gpu)
    assert wide_steps(True) == expected
    assert used_memory(gpu) - before < 1 << 20
    with substitute.settings(memory=before + (70 << 20)), pytest.warns(KernelWarning, match="room"):
        assert wide_steps(True) == expected


LOOKUPS = {
    "a table": lambda table, tokens: table[tokens],
    "a second axis": lambda table, tokens: table.T[..., tokens].T,
    "two arrays": lambda table, tokens: table[tokens * 0] + table.T[tokens * 0, tokens][:, None],
    "an embedding": lambda table, tokens: ops.embedding(tokens, table),
    "labels": lambda table, tokens: table[tokens * 0] + losses.cross_entropy(table.T, tokens),
    "weighed labels": lambda table, tokens: table[tokens * 0] + losses.nll(table.T, tokens),
    "ctc": lambda table, tokens: (
        table[tokens * 0]
        + losses.ctc(table.T[:, None], tokens[:, None], tokens * 0 + 1, tokens * 0 + 1)
    ),
}


class Lookup(nn.Module):
    static = True

    def __init__(self, way):
        self.table, self.way = nn.Parameter((9, 4), nn.init.normal()), way

    def __call__(self, tokens):
        return LOOKUPS[self.way](self.table, tokens)


@pytest.mark.parametrize("settings", [{}, {"graph": True}, {"fused": False}], ids=str)
@pytest.mark.parametrize("wrong", [9, -10])
@pytest.mark.parametrize("way", LOOKUPS)
def test_an_index_out_of_range_gets_the_cpus_error_at_the_next_read(gpu, way, wrong, settings):
    def error_on(backend):
        learner, unread = self_check.classifier(Lookup(way), optim.sgd(0.1), backend), []
        with backend.active(), pytest.raises((IndexError, UserError)) as caught:  # noqa: PT012
            for step in range(7):
                tokens = np.array([1, 8, wrong if step == 5 else 2, 3])
                unread.append(learner.update(*map(backend.to_device, (tokens, tokens * 0)), step))
            learner.read(unread, 0)
        assert len(unread) == (7 if backend.gpu else 5)
        return caught.value

    found, expected = error_on(Backend(name="cupy", **settings)), error_on(Backend(fused=False))
    assert type(found) is type(expected)
    assert str(found).startswith(str(expected).rstrip("."))

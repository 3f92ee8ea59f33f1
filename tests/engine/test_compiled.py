"""The CPU's kernels against torch's operations, and recorded updates against plain ones."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from replaylake.catalogue import LEARNERS
from replaylake.core.events import listening
from replaylake.engine import trainer
from replaylake.engine.cpu_graph import CpuGraph
from replaylake.engine.groups import Group, cosine_decay
from replaylake.engine.kernels import cpu, load_kernels
from replaylake.engine.kernels.cpu_small import stand_in
from replaylake.engine.logs import Log
from replaylake.engine.nets.mlp import StackedMLP
from replaylake.engine.nets.transformer import BidirectionalTransformer, CausalTransformer
from replaylake.engine.pack import Pack
from replaylake.engine.runtime import Runtime
from replaylake.engine.updates import GraphUpdater, Updater
from replaylake.learners.bc import BC
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from tests.learners.support import Interrupted, small, stop_at, weights
from tests.toys import Slider

pytestmark = pytest.mark.skipif(not cpu.is_supported(), reason="needs a C compiler and AVX2")
PACK = Pack((0, 1), torch.device("cpu"))
SIZES = st.sampled_from([1, 2, 5, 6, 9, 16, 31, 32, 49, 59, 100, 257, 300])


def normal(*shape, transposed=False):
    values = torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32))
    return values.mT.contiguous().mT if transposed else values


def compiled(on=True, threads=1):
    return Runtime(PACK.device, "fp32", threads).active(on)


@pytest.fixture
def replays(monkeypatch):
    """Counts the replays of graphs that have passed their check."""
    seen, replay = [], GraphUpdater._replay

    def counted(self, *arguments):
        seen.extend([self] if self._graph else [])
        replay(self, *arguments)

    monkeypatch.setattr(GraphUpdater, "_replay", counted)
    return seen


@hypothesis_settings(max_examples=150)
@given(
    st.tuples(st.integers(1, 3), SIZES, SIZES, SIZES),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.sampled_from(["bare", "forward", "backward", "weights"]),
)
def test_a_product_is_torchs_for_any_shape_and_layout_and_number_of_threads(shape, transposed, kind):
    members, rows, inner, columns = shape
    left = normal(members, rows, inner, transposed=transposed[0])
    right = normal(members, inner, columns, transposed=transposed[1])
    bias, mask = normal(members, 1, columns), normal(members, rows, columns, transposed=transposed[2])
    exact = left.double() @ right.double()
    results = []
    for threads in (1, 2):
        out, sums = mask.clone(), bias.clone()
        options, expected = {
            "bare": ({}, exact),
            "forward": ({"bias": bias, "relu": True}, (exact + bias).relu()),
            "backward": ({"where_positive": mask}, exact * (mask > 0)),
            "weights": ({"column_sums": sums}, exact + mask),
        }[kind]
        with compiled(threads=threads):
            results.append(cpu.matmul(left, right, out, half=False, **options))
        torch.testing.assert_close(out, expected.float(), rtol=1e-4, atol=1e-3)
        added = right.sum(1, keepdim=True) if kind == "weights" else 0
        torch.testing.assert_close(sums, bias + added, rtol=1e-4, atol=1e-3)
    assert torch.equal(*results)


SMALL = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "in place": lambda a, b: a.clone().div_(3).mul_(b),
    "neg": lambda a, b: -a,
    "pow": lambda a, b: a**2 * b**1,
    "clamp": lambda a, b: a.clamp(-0.5, 1) + b.clamp(max=0.1),
    "amin": lambda a, b: a[:2].amin(0),
    "cat": lambda a, b: torch.cat([a, b.expand_as(a)], -1),
    "embedding": lambda a, b: torch.embedding(a[0].contiguous(), ROWS),
}
ROWS = torch.tensor([[2, 0] * 20])


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("other", [(3, 5, 37), (5, 1), (3, 1, 37), (1, 1)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_stand_in_gives_torchs_bits_on_new_values(name, other, transposed):
    a, b, offered = normal(3, 5, 37, transposed=transposed), normal(*other), []
    graph = CpuGraph(lambda *recorded: offered.append(stand_in(*recorded)) or offered[-1])
    out = torch.empty_like(SMALL[name](a, b))
    graph.capture(lambda: out.copy_(SMALL[name](a, b)))
    a.mul_(1.7)[1, 2, :3] = torch.tensor([torch.nan, torch.inf, 0])
    b.add_(0.3)
    graph.replay()
    assert all(offered[:-1]) and len(offered) > 1
    torch.testing.assert_close(out, SMALL[name](a, b), rtol=0, atol=0, equal_nan=True)


def test_a_replay_refuses_a_row_outside_the_table():
    table, rows, graph = normal(4, 3), torch.tensor([1, 2]), CpuGraph(stand_in)
    graph.capture(lambda: torch.embedding(table, rows))
    rows[1] = 4
    with pytest.raises(IndexError):
        graph.replay()


def test_a_replay_keeps_constants_and_renews_what_is_changed_in_place():
    values, total, graph = torch.ones(3), torch.zeros(3), CpuGraph()
    graph.capture(lambda: total.add_(torch.full((3,), 2.0).mul_(values) + torch.full((3,), 5.0) / 5))
    values += 1
    graph.replay()
    assert total.tolist() == [3 + 5] * 3


def test_a_replay_gives_the_gradients_of_an_lstm():
    network, steps, graph = torch.nn.LSTM(3, 4), normal(6, 2, 3), CpuGraph()

    def gradient():
        return torch.autograd.grad(network(steps)[0].sum(), network.weight_hh_l0)[0]

    out = gradient()
    graph.capture(lambda: out.copy_(gradient()))
    steps += 1
    graph.replay()
    assert torch.equal(out, gradient())


def test_a_product_of_the_wrong_shapes_is_refused():
    with pytest.raises(RuntimeError, match="cannot take"):
        cpu.product(normal(1, 4, 5), normal(1, 6, 3))


def test_a_nan_reaches_the_output_where_divergence_is_looked_for():
    with compiled():
        network = StackedMLP(PACK.streams("weights"), (4, 40, 40, 1))
        assert network(torch.full((2, 8, 4), torch.nan)).isnan().all()


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "schedule": cosine_decay(30, 5)}])
def test_the_optimiser_takes_torchs_steps(options):
    def stepped(on):
        network = StackedMLP(PACK.streams("weights"), (7, 50, 3))
        network.members = len(PACK)
        group = Group(network, PACK, 1e-2, **options)
        with compiled(on):
            for gradient in normal(30, *group.gradient.shape):
                group.gradient += gradient
                group.step()
        return group.weights

    torch.testing.assert_close(stepped(True), stepped(False), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (CausalTransformer, (slice(1, None, 3),)),
        (BidirectionalTransformer, (normal(3, 11) > 0,)),
    ],
)
def test_a_transformer_has_torchs_outputs_and_gradients(kind, arguments):
    network = kind(24, 2, 2, 0.0)

    def results(on):
        tokens = normal(3, 11, 24).requires_grad_()
        with compiled(on):
            outputs = network(tokens, *arguments)
            outputs = outputs[0] if kind is CausalTransformer else outputs
            loss = (outputs * normal(*outputs.shape)).sum()
            return outputs, torch.autograd.grad(loss, [tokens, *network.parameters()])

    torch.testing.assert_close(results(True), results(False), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("learner", LEARNERS)
def test_replayed_updates_give_the_bits_and_logs_of_plain_ones(learner, replays, monkeypatch):
    config = small(learner, 9, compile=True, batch_size=16, log_every=5, precision="fp32")
    data = Slider().data(episodes=30)
    replayed = train_pack(data, config, [0])
    assert replays
    monkeypatch.setattr(trainer, "CpuGraphUpdater", Updater)
    plain = train_pack(data, config, [0])
    assert torch.equal(weights(replayed.policies[0]), weights(plain.policies[0]))
    assert [log.values for log in replayed.logs] == [log.values for log in plain.logs]


def test_a_seed_learns_the_same_alone_in_a_pack_and_after_a_resume(tmp_path):
    config, data = small("td3bc", 130, compile=True, log_every=65, checkpoint_seconds=0), Slider().data()
    with pytest.raises(Interrupted), listening(stop_at(65), Log):
        train_pack(data, config, [0, 1], checkpoints=tmp_path)
    resumed = train_pack(data, config, [0, 1], checkpoints=tmp_path).policies[1]
    assert torch.equal(weights(resumed), weights(train_pack(data, config, [0, 1]).policies[1]))
    torch.testing.assert_close(weights(resumed), weights(train_pack(data, config, [1]).policies[0]))


class Counting(BC):
    calls = 0

    def actor_loss(self, batch, noise):
        Counting.calls += 1
        return super().actor_loss(batch, noise)


def test_a_plug_in_is_not_replayed_unasked_since_it_may_count_in_python(replays):
    settings = {"hidden": [8], "batch_size": 8}
    train_pack(
        Slider().data(), TrainConfig(learner=f"{__name__}:Counting", steps=1000, settings=settings), [0]
    )
    assert Counting.calls == 1000 and not replays
    train_pack(Slider().data(), TrainConfig(learner="bc", steps=1000, settings=settings), [0])
    assert len(replays) == 500


def test_a_compiler_that_fails_leaves_training_slower_but_working(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for cached in (cpu.library, load_kernels):
        cached.cache_clear()
    try:
        with pytest.warns(UserWarning, match="did not compile"):
            trained = train_pack(Slider().data(), small("bc", 4, compile=True), [0])
    finally:
        load_kernels.cache_clear()
    plain = train_pack(Slider().data(), small("bc", 4, compile=False), [0])
    assert torch.equal(weights(trained.policies[0]), weights(plain.policies[0]))

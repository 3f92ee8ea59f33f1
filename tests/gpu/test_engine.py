import numpy as np
import pytest
import torch

from replaylake.core.errors import ConfigError
from replaylake.engine.config import EngineConfig
from replaylake.engine.pack import Pack
from replaylake.engine.runtime import Runtime, budget_on_device
from replaylake.engine.trainer import draw_noise
from replaylake.learners.bc import BC
from replaylake.learners.training import train_pack
from tests.learners.support import Interrupted, small, stop_at, weights
from tests.toys import Slider

DATA = Slider().data(episodes=30)


def trained(learner, steps, seeds=(0,), checkpoints=None, on_log=None, **settings):
    config = small(learner, steps, **{"device": "cuda"} | settings)
    return weights(train_pack(DATA, config, seeds, checkpoints=checkpoints, on_log=on_log).policies[-1])


class Planted(BC):
    """Cloning with a loss that a capture cannot follow."""

    fault = None

    def phases(self):
        (phase,) = super().phases()
        self.calls = 0
        loss = lambda batch, noise: self.fault(phase.loss(batch, noise))  # noqa: E731
        return [type(phase)(phase.name, phase.groups, loss)]


class ReadsOnTheHost(Planted):
    def fault(self, loss):
        return loss / loss.sum().item()


class CopiesFromTheHost(Planted):
    def fault(self, loss):
        return loss * torch.tensor([2.0], device=loss.device)


class ChangesShape(Planted):
    def fault(self, loss):
        return loss + loss[loss > 0].sum()


class CountsInPython(Planted):
    def fault(self, loss):
        self.calls += 1
        return loss * (-1) ** (self.calls // 2)


class MixesDevices(Planted):
    def fault(self, loss):
        return loss * torch.ones(1)


@pytest.mark.parametrize("planted", [ReadsOnTheHost, CopiesFromTheHost, ChangesShape, CountsInPython])
def test_a_capture_that_would_be_wrong_is_refused(planted):
    with pytest.raises(ConfigError, match=f"{planted.__name__} cannot run as a CUDA graph"):
        trained(f"{__name__}:{planted.__name__}", 4, cuda_graph=True)


def test_a_tensor_left_on_the_host_fails():
    with pytest.raises(RuntimeError, match="same device"):
        trained(f"{__name__}:MixesDevices", 4)


def test_by_default_what_cannot_be_captured_trains_plainly_with_a_note(replays):
    with pytest.warns(UserWarning, match="trains with plain updates"):
        fallen_back = trained(f"{__name__}:ReadsOnTheHost", 60)
    assert not replays
    assert torch.equal(fallen_back, trained(f"{__name__}:ReadsOnTheHost", 60, cuda_graph=False))


@pytest.mark.parametrize(("learner", "settings"), [("td3bc", {}), ("dt", {"dropout": 0.1, "batch_size": 8})])
def test_by_default_a_run_is_captured_and_resumes_exactly(learner, settings, tmp_path, replays):
    settings = settings | {"log_every": 21, "checkpoint_seconds": 0}
    with pytest.raises(Interrupted):
        trained(learner, 70, checkpoints=tmp_path, on_log=stop_at(63), **settings)
    assert replays
    resumed = trained(learner, 70, checkpoints=tmp_path, **settings)
    assert torch.equal(resumed, trained(learner, 70, **settings))


def test_a_seed_draws_standard_noise_of_its_own_whatever_its_pack():
    def drawn(seeds, block=0):
        pack = Pack(seeds, torch.device("cuda"))
        return draw_noise(pack.streams("fit", block), {"a": (50,), "b": (50,)}, pack.device)

    alone, packed = drawn((7,)), drawn((3, 7))
    assert all(packed[name].is_cuda and torch.equal(packed[name][:, 1], alone[name][:, 0]) for name in "ab")
    samples = [alone["a"], alone["b"], packed["a"][:, 0], drawn((7,), block=1)["a"]]
    covariance = np.cov([each.flatten().cpu().numpy() for each in samples])
    np.testing.assert_allclose(covariance, np.eye(4), atol=0.1)


def test_a_seed_learns_the_same_in_any_pack():
    assert (trained("td3bc", 10, (1,)) - trained("td3bc", 10, (0, 2, 1))).abs().mean() < 1e-5


def test_small_networks_default_to_tf32_and_torch_is_left_as_it_was():
    small_one, wide_one = (Runtime.choose(EngineConfig(), width) for width in (256, 2048))
    if torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("this card has neither TF32 nor bf16")
    assert (small_one.precision, wide_one.precision) == ("tf32", "bf16")
    with small_one.active():
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


def test_the_data_budget_follows_the_free_memory_unless_it_is_set(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000, 4000))
    assert budget_on_device(EngineConfig()) == 500
    assert budget_on_device(EngineConfig(data_budget="4GiB")) == 4 * 2**30
    assert budget_on_device(EngineConfig(device="cpu")) == 4 * 2**30

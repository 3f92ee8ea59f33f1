import pytest
import torch

from replaylake.catalogue import SELECTORS, STRATEGIES
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.state import memory_of
from tests.learners.support import weights
from tests.toys import Slider

TASKS = [Slider(-0.8), Slider(0.8)]
SMALL = {
    "batch_size": 16, "width": 16, "layers": 1, "context": 3, "dropout": 0.0, "grids": 4, "chains": 5,
    "fisher_samples": 4, "generated_rows": 20, "horizon": 2, "hold": 1, "samples": 8, "infer_task": False,
}  # fmt: skip
# A head that matches its stored actions has a gradient of rounding errors, which Adam scales up.
# The emulation rounds as the CPU does.
TOLERANCE, SELECTOR_TOLERANCE = (2e-4, 2e-4) if torch.cuda.is_available() else (1e-4, 1e-5)


def learned(strategy, selector="random", **settings):
    """The policy after two tasks, with every network small and every fit four updates long."""
    names = {"strategy": strategy, "selector": selector, "steps": 4, "replay_rows": 30}
    fields = [name for kind in ContinualConfig(**names).part_kinds() for name in kind.model_fields]
    sizes = {
        name: [16] if name.endswith("hidden") else 4 for name in fields if name.endswith(("hidden", "_steps"))
    }
    config = ContinualConfig(**names, settings=sizes | {k: SMALL[k] for k in fields if k in SMALL} | settings)
    seeds = [0, 1] if config.learner_class.needs.seeds_can_share_a_pack else [0]
    loaders = [lambda task=task: task.data(episodes=20, name=str(task.goal)) for task in TASKS]
    return learn_sequence(loaders, config, seeds).policies[-1]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_captured_strategy_agrees_with_the_cpu(strategy, same_noise):
    on_gpu = learned(strategy, device="cuda", precision="fp32", cuda_graph=True)
    on_cpu = learned(strategy, device="cpu", precision="fp32")
    assert (weights(on_gpu).float() - weights(on_cpu).float()).abs().mean() < TOLERANCE


@pytest.mark.parametrize("precision", ["auto", "bf16"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategy_runs_in_a_lower_precision(strategy, precision):
    assert weights(learned(strategy, device="cuda", precision=precision)).isfinite().all()


@pytest.mark.parametrize("selector", sorted(SELECTORS.keys() - {"online"}))  # that one needs a simulator
def test_a_selector_keeps_the_rows_that_it_keeps_on_the_cpu(selector, same_noise):
    on_gpu, on_cpu = (learned("replay", selector, device=each, precision="fp32") for each in ("cuda", "cpu"))
    assert (weights(on_gpu) - weights(on_cpu)).abs().mean() < SELECTOR_TOLERANCE
    for task in range(len(TASKS)):
        ours, theirs = (memory_of(policy, task) for policy in (on_gpu, on_cpu))
        assert len(ours) > 0
        torch.testing.assert_close(ours.tensors(), theirs.tensors(), rtol=0, atol=5e-3)

"""These tests run on a CUDA device where there is one, and else on an emulated one.

All but those of the transforms and the estimates need only torch, NumPy, pydantic and safetensors.
"""

import pytest
import torch

from replaylake.engine import trainer
from replaylake.engine.updates import GraphUpdater


@pytest.fixture(autouse=True)
def cuda():
    if torch.cuda.is_available():
        yield
    else:
        from tests.gpu.emulation import emulated_cuda

        with emulated_cuda():
            yield


@pytest.fixture
def same_noise(monkeypatch):
    """Gives the GPU the CPU's noise, so that the two can be compared."""
    draw = trainer.draw_noise

    def on_the_host(streams, shapes, device):
        return {name: each.to(device) for name, each in draw(streams, shapes, torch.device("cpu")).items()}

    monkeypatch.setattr(trainer, "draw_noise", on_the_host)


@pytest.fixture
def replays(monkeypatch):
    """The objective of each replay of a graph that has passed its check."""
    seen, replay = [], GraphUpdater._replay

    def counted(self, *arguments):
        if self._graph:
            seen.append(type(self.objective).__name__)
        replay(self, *arguments)

    monkeypatch.setattr(GraphUpdater, "_replay", counted)
    return seen

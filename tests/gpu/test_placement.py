"""Which GPU a worker takes, how many packs are made, and what happens when a GPU is full."""

import pytest
import torch

pytest.importorskip("mlflow", reason="the training stage needs the lake's and MLflow's libraries")

from replaylake.core import parallel
from replaylake.engine.runtime import OutOfDeviceMemory, choose_device
from replaylake.learners.bc import BC
from replaylake.learners.config import TrainConfig
from replaylake.runner.run import run_stage
from replaylake.runner.tasks import pin_task
from replaylake.stages.train import Train
from tests.stages.support import project
from tests.transforms.walks import store, walks

__all__ = ["project"]


class Large(BC):
    """Fits the GPU in packs of `room` seeds at most."""

    room, packs = 1, []

    def phases(self):
        if len(self.problem.pack) > Large.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        Large.packs.append(self.problem.pack.seeds)
        return super().phases()


def stage(project, seeds, workers=1, **settings):
    task = pin_task(project, store(project.lake, "walks", walks(4, 10)).ref)
    config = TrainConfig(learner=f"{__name__}:Large", steps=2, settings={"hidden": [8]} | settings)
    return Train(project, "large", config, [task], seeds, workers)


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    taken = []
    for index in range(4):
        monkeypatch.setattr(parallel, "_allotment", parallel.Allotment(1, index))
        taken.append([choose_device(name).index or 0 for name in ("auto", "cuda", "cuda:1")])
    assert taken == [[0, 0, 1], [1, 1, 1], [2, 2, 1], [0, 0, 1]]


@pytest.mark.parametrize(("device", "packs"), [("auto", 2), ("cuda:0", 1), ("cpu", 5)])
def test_each_gpu_gets_one_pack_and_one_worker(project, device, packs, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    planned = stage(project, range(8), workers=5, device=device)
    assert len(planned.jobs(tmp_path, tmp_path)) == planned.most_workers(5) == packs


def test_a_pack_that_does_not_fit_is_halved_and_a_single_seed_says_what_to_lower(project, monkeypatch):
    monkeypatch.setattr(Large, "room", 2)
    trained = stage(project, range(5))
    run_stage(project, trained)
    assert sorted(set(Large.packs)) == [(0, 1), (2,), (3, 4)]
    assert all(trained.slot(seed).read() for seed in range(5))
    monkeypatch.setattr(Large, "room", 0)
    with pytest.raises(OutOfDeviceMemory, match="Lower batch_size"):
        run_stage(project, stage(project, [7, 8]))

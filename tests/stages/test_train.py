from replaylake.config import ProjectConfig
from replaylake.core.events import Progress, listening
from replaylake.core.files import folder_digest
from replaylake.evaluation.results import Training
from replaylake.workflows.pipeline import Pipeline
from tests.stages.support import tiny_params


def test_only_seeds_that_are_new_damaged_changed_or_forced_are_trained(project):
    params, folder = tiny_params(), project.root / "outputs/policies/finetune"

    def pipeline(force=False):
        return Pipeline(project, ProjectConfig.parse(params, "params"), force=force)

    def trained(seeds, force=False):
        params["training"]["seeds"], heard = seeds, []
        with listening(heard.append):
            pipeline(force).run("train", ["finetune"])
        assert [seed.seed for seed in Training.load(folder).seeds] == seeds
        assert sorted(path.name for path in folder.glob("seed-*")) == sorted(f"seed-{seed}" for seed in seeds)
        return {event.subject.removeprefix("finetune, ") for event in heard if isinstance(event, Progress)}

    pipeline().run("collect", ["light", "heavy"])
    assert trained([0, 1]) == {"seeds 0, 1"}
    first = folder_digest(folder)
    assert trained([2, 0, 1]) == {"seed 2"}
    assert trained([0, 1]) == set() and folder_digest(folder) == first

    next(project.results.root.glob("seeds-*/seed-1/policy/weights.safetensors")).write_bytes(b"cut short")
    assert trained([1, 2]) == {"seed 1"}
    assert trained([1, 2], force=True) == {"seeds 1, 2"}
    params["training"]["steps"] = 10
    assert trained([1, 2]) == {"seeds 1, 2"}

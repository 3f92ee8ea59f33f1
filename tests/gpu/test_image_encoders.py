import pytest

from tests.gpu.test_learners import camera, trained
from tests.image_models import write_model


@pytest.mark.parametrize("pooling", ["keypoints", "moments"])
@pytest.mark.parametrize(("kind", "rate"), [("dinov2", 0), ("resnet", 0.1)])
def test_a_pre_trained_encoder_is_captured_and_agrees_with_the_cpu(
    kind, rate, pooling, tmp_path, same_noise, replays
):
    own = {"image_encoder": write_model(tmp_path, kind), "image_encoder_rate": rate, "precision": "fp32"}
    own |= {"image_encoder_pooling": pooling}
    on_gpu = trained("bc", 4, camera(), cuda_graph=True, **own)
    assert replays
    assert (on_gpu - trained("bc", 4, camera(), device="cpu", **own)).abs().mean() < 1e-4

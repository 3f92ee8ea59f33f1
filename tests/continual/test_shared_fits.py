from dataclasses import replace

import numpy as np

from replaylake.continual.sequence import learn_sequence
from replaylake.continual.shared_fits import SharedFits
from replaylake.core.cache import ResultCache
from replaylake.engine.trainer import Trainer
from tests.continual.test_sequence import GOALS, config, run
from tests.toys import Slider


def fits(monkeypatch):
    """The phases that really train from now on."""
    phases, fit = [], Trainer.fit

    def counted(trainer, objective, sampler, steps, phase, probe=None):
        phases.append(phase)
        return fit(trainer, objective, sampler, steps, phase, probe)

    monkeypatch.setattr(Trainer, "fit", counted)
    return phases


def test_shared_fits_give_the_same_policies_and_logs_without_training(tmp_path, monkeypatch):
    settings = config(steps=6, rows=30)
    alone = run(settings, GOALS[:2], (0, 1))
    run(
        config(steps=6, rows=5, replay_weight=3.0),
        GOALS[:2],
        (0, 1),
        shared_fits=SharedFits(ResultCache(tmp_path)),
    )
    phases = fits(monkeypatch)
    shared = run(settings, GOALS[:2], (0, 1), shared_fits=SharedFits(ResultCache(tmp_path)))
    assert phases == ["keeper", "keeper"]
    assert [each.fingerprint for each in shared.policies] == [each.fingerprint for each in alone.policies]
    assert shared.logs == alone.logs
    one = run(config("graft", 6), GOALS[:2], (1,), shared_fits=SharedFits(ResultCache(tmp_path)))
    assert "learner" not in phases
    assert one.learner_scores[0] == alone.learner_scores[1]


def test_whatever_changes_a_learner_trains_it_anew(tmp_path, monkeypatch):
    phases, data = fits(monkeypatch), Slider().data()
    variants = [
        (data, config("separate", 2), 0),
        (data, config("separate", 2), 1),
        (data, config("separate", 3), 0),
        (data, config("separate", 2, alpha=1.0), 0),
        (data, config("separate", 2, weighting="return"), 0),
        (replace(data, version="1"), config("separate", 2), 0),
    ]
    for task, settings, seed in variants * 2:
        learn_sequence(
            [lambda task=task: task], settings, [seed], shared_fits=SharedFits(ResultCache(tmp_path))
        )
    assert len(phases) == len(variants)


def test_scoring_more_or_less_changes_no_weight():
    settings = config("graft", 12)
    every, least = run(settings, curve_points=3), run(settings, scored="final")
    assert every.policies[0].fingerprint == least.policies[0].fingerprint
    assert least.scores[0] == [[None] * 3, [None] * 3, every.scores[0][-1]]
    curve = [log for log in every.logs if log.task == "goal 0.8" and "return" in log.values]
    assert [log.step for log in curve] == [4, 8, 12]
    assert curve[-1].values["return"] == [every.learner_scores[0][1]]


def test_zero_shot_scores_are_of_the_latest_task_acting_on_the_next():
    learned = run(config("separate", 200, learner="bc"), (0.8, 0.7, -0.8), skill=1.0)
    first, near, far = learned.zero_shot_scores[0]
    assert first is None
    assert near > 0.7 > 0 > far
    assert np.isfinite(learned.scores[0][-1]).all()

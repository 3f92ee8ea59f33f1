"""Tasks that are told in words."""

import numpy as np
import pytest

import replaylake
from replaylake.core.errors import ConfigError
from replaylake.core.events import Note, listening
from replaylake.engine.nets.text import sentence_encoder
from replaylake.policy.instructions import ENCODER, ENCODER_VARIABLE, instructed_task
from tests.stages.support import cli, project
from tests.toys import Slider

__all__ = ["cli", "project"]

GOALS = {"open the robot's drawer": 0.7, "turn off the stove": -0.7}
FLAGS = [
    "--learner",
    "bc",
    "--steps",
    100,
    "--set",
    "hidden=[16]",
    "--set",
    "learning_rate=0.02",
    "--workers",
    1,
]


@pytest.fixture(scope="module")
def encoder():
    try:
        return sentence_encoder(ENCODER)
    except ConfigError as error:
        pytest.skip(str(error))


def record(lake, goals, name="kitchen"):
    for text, goal in goals.items():
        slider = Slider(goal)
        spaces = {
            "observation_space": slider.schema.observation_space,
            "action_space": slider.schema.action_space,
        }
        with lake.recorder(name, task=text, **spaces) as recorder:
            for positions, actions, rewards in zip(*slider.play(slider.behaviour(1), 6, seed=0), strict=True):
                with recorder.episode(positions[0]) as episode:
                    for step in zip(actions, rewards, positions[1:], strict=True):
                        episode.step(*step)


@pytest.mark.parametrize("command", [["pretrain"], ["continual", "--by-instruction"]])
def test_one_dataset_teaches_each_of_its_instructions(project, cli, command, monkeypatch):
    monkeypatch.setenv(ENCODER_VARIABLE, "no encoder is needed")
    record(project.lake, GOALS)
    policy = replaylake.load_policy(cli(*command, "kitchen", *FLAGS)["policies"][0])

    assert list(policy.instructions.values()) == [[text] for text in GOALS]
    assert min(Slider(goal).score(policy, text) for text, goal in GOALS.items()) > 0.8
    assert [len(project.lake.open(ref)) for ref in policy.spec.trained_on] == [6, 6]
    with pytest.raises(ConfigError, match="'no encoder is needed' is neither a folder"):
        policy.reset("pull the drawer out")


def test_instructions_are_never_mixed_or_dropped_in_silence(project, cli):
    record(project.lake, GOALS)
    notes = []
    with listening(notes.append, Note):
        replaylake.train("kitchen", learner="bc", steps=1, settings={"hidden": [4]}, workers=1)
    assert any("'kitchen' has 2 instructions" in each.text for each in notes)
    record(project.lake, {None: 0.0})
    assert "6 episodes of 'kitchen' have no instruction" in cli("pretrain", "kitchen", *FLAGS, fails=True)


def test_other_words_choose_the_task_and_a_foreign_sentence_is_refused(encoder):
    known = {
        "drawer": ["open the top drawer"],
        "stove": ["turn off the stove"],
        "bowl": ["put the bowl away"],
    }
    asked = ["pull out the upper drawer", "switch the cooker off", "tidy up the dish"]
    assert [instructed_task(known, sentence) for sentence in asked] == list(known)
    with pytest.raises(ConfigError, match="learned nothing like 'what is the capital of Peru'"):
        instructed_task(known, "what is the capital of Peru")
    with pytest.raises(ConfigError, match=r"\['drawer', 'again'\] share the instruction"):
        instructed_task(known | {"again": known["drawer"]}, asked[0])


def test_the_encoder_gives_the_similarities_that_sentence_transformers_documents(encoder):
    weather, sunny, stadium = map(
        encoder, ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    )
    found = [weather @ sunny, weather @ stadium, sunny @ stadium]
    np.testing.assert_allclose(found, [0.6660, 0.1046, 0.1411], atol=1e-4)

"""How the contract sets each learner up."""

from collections import defaultdict
from dataclasses import dataclass, field

MLP = {"hidden": [32, 32], "batch_size": 64}
TRANSFORMER = {"width": 32, "layers": 1, "context": 3, "batch_size": 64}
SHORT_HORIZON = {"discount": 0.8, "target_rate": 0.05}


@dataclass(frozen=True)
class Case:
    sizes: dict
    discrete: bool = False  # it is also tried on discrete actions
    reset: dict = field(default_factory=dict)  # what `Policy.reset` needs, such as a goal
    # To learn the toy task: the data's skill, the updates, and further settings.
    skill: float = 0.1
    steps: int = 500
    to_learn: dict = field(default_factory=dict)


NARROW = TRANSFORMER | {"width": 16, "batch_size": 32, "dropout": 0.0}
QUICK = {"learning_rate": 1e-2}
AT_THE_CENTRE = {"discrete": True, "reset": {"goal": [0.0]}, "skill": 0.3}
CODING = {"width": 16, "layers": 1, "context": 2, "slots": 1, "future": 3, "future_stride": 2}
PLANNING = {
    "hidden": [32],
    "batch_size": 32,
    "latent_size": 2,
    "context": 2,
    "horizon": 3,
    "hold": 1,
    "samples": 32,
}
FLOW = {"width": 32, "blocks": 1, "sampling_steps": 2, "batch_size": 64}
BEST_OF_N = FLOW | {"hidden": [32], "chunk": 2, "candidates": 8, "target_candidates": 2}

BUILT_IN = {
    "flow": Case(FLOW | {"chunk": 2}, skill=0.95, steps=100, to_learn=QUICK),
    "fql": Case(FLOW | {"hidden": [32]}, steps=150, to_learn=SHORT_HORIZON | QUICK | {"cloning_weight": 0.1}),
    "qc": Case(BEST_OF_N, skill=0.5, steps=200, to_learn=SHORT_HORIZON | QUICK | {"candidates": 32}),
    "ldcq": Case(BEST_OF_N | {"skill_size": 2}, skill=0.5, steps=200, to_learn=SHORT_HORIZON | QUICK),
    **dict.fromkeys(["awac", "cfpi", "rebrac", "td3bc"], Case(MLP, to_learn=SHORT_HORIZON)),
    **dict.fromkeys(["fdvl", "iql"], Case(MLP, discrete=True, to_learn=SHORT_HORIZON)),
    "bc": Case(MLP, discrete=True, skill=0.95),
    "cql": Case(
        MLP | {"action_samples": 2, "conservatism": 0.5, "actor_learning_rate": 3e-3},
        discrete=True,
        to_learn=SHORT_HORIZON,
    ),
    "dt": Case(TRANSFORMER, discrete=True, skill=0.4),
    "adt": Case(
        NARROW | {"hidden": [32, 32], "value_batch_size": 64},
        discrete=True,
        steps=200,
        to_learn=SHORT_HORIZON | {"value_learning_rate": 3e-3},
    ),
    "mamba": Case(
        NARROW | {"context": 2, "state_size": 2}, discrete=True, skill=0.6, steps=120, to_learn=QUICK
    ),
    "modt": Case(NARROW | {"attention_heads": 2}, discrete=True, skill=0.6, steps=150, to_learn=QUICK),
    "mtm": Case(
        NARROW | {"context": 2, "attention_heads": 2}, discrete=True, skill=0.7, steps=250, to_learn=QUICK
    ),
    "tt": Case(
        NARROW | {"context": 2, "attention_heads": 2, "bins": 12, "beam_width": 4, "horizon": 2},
        discrete=True,
        skill=0.6,
        steps=200,
        to_learn=QUICK,
    ),
    "dtr": Case(
        TRANSFORMER | {"critic_hidden": [32, 32], "batch_size": 32, "prompts": 2},
        discrete=True,
        steps=200,
        to_learn=SHORT_HORIZON | {"critic_learning_rate": 1e-2, "value_weight": 5},
    ),
    "recoil": Case(MLP | {"top_fraction": 0.1}, discrete=True, skill=0.5, steps=300, to_learn=SHORT_HORIZON),
    "gcbc": Case(MLP | {"goal_horizon": 1.5}, steps=250, **AT_THE_CENTRE),
    "gciql": Case(
        MLP | {"discount": 0.9, "target_rate": 0.1, "expectile": 0.8},
        to_learn={"goal_horizon": 2, "cloning_weight": 0.3},
        steps=600,
        **AT_THE_CENTRE,
    ),
    "hiql": Case(MLP | {"subgoal_steps": 1, "discount": 0.8}, steps=200, **AT_THE_CENTRE),
    "gcpc": Case(MLP | CODING | {"goal_horizon": 1.5}, steps=150, **AT_THE_CENTRE),
    "ota": Case(MLP | {"option_steps": 2, "subgoal_steps": 1, "discount": 0.8}, steps=200, **AT_THE_CENTRE),
    "cfgrl": Case(
        MLP, discrete=True, steps=400, to_learn={"discount": 0.5, "target_rate": 0.1, "guidance": 3}
    ),
    "fowm": Case(MLP | {"horizon": 2, "samples": 16, "critics": 3}, steps=300, to_learn=SHORT_HORIZON),
    "pldm": Case(PLANNING, discrete=True, reset={"goal": [0.0]}, steps=300),
}
CASES = defaultdict(lambda: Case(MLP, skill=0.95), BUILT_IN)  # the default serves a test's own learner

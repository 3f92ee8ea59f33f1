"""The name of every built-in method, with its `module:Class`. Only the one that is used gets imported."""

LEARNERS = {
    "adt": "learners.adt.learner:ADT",
    "awac": "learners.awac:AWAC",
    "bc": "learners.bc:BC",
    "cfgrl": "learners.cfgrl:CFGRL",
    "cfpi": "learners.cfpi:CFPI",
    "cql": "learners.cql:CQL",
    "dt": "learners.dt.learner:DecisionTransformer",
    "dtr": "learners.dtr:DTR",
    "fdvl": "learners.fdvl:FDVL",
    "flow": "learners.flow.learner:FlowCloning",
    "fql": "learners.fql:FQL",
    "fowm": "learners.fowm:FOWM",
    "gcbc": "learners.gcbc:GCBC",
    "gciql": "learners.gciql:GCIQL",
    "gcpc": "learners.gcpc:GCPC",
    "hiql": "learners.hiql:HIQL",
    "iql": "learners.iql:IQL",
    "ldcq": "learners.ldcq:LDCQ",
    "mamba": "learners.mamba:Mamba",
    "modt": "learners.modt:MODT",
    "mtm": "learners.mtm.learner:MTM",
    "ota": "learners.ota:OTA",
    "pldm": "learners.pldm:PLDM",
    "qc": "learners.qc:QC",
    "rebrac": "learners.rebrac:ReBRAC",
    "recoil": "learners.recoil:ReCOIL",
    "td3bc": "learners.td3bc:TD3BC",
    "tt": "learners.tt.learner:TT",
}

# Learners that run stages of their own, on one task. They need no `steps`.
PROCEDURES = {
    "auto": "learners.auto:Auto",
    "model-based": "learners.model_based.learner:ModelBased",
}
NEED_NO_STEPS = (*PROCEDURES, "flow")
DEFAULT_STEPS = 20_000  # of those

STRATEGIES = {
    "agem": "continual.strategies.gem:AGEM",
    "derpp": "continual.strategies.replay:DER",
    "ewc": "continual.strategies.regularisation:EWC",
    "finetune": "continual.strategies.baselines:Finetune",
    "finetune-model": "continual.strategies.world_models:FinetuneModel",
    "gem": "continual.strategies.gem:GEM",
    "generative": "continual.strategies.generative:Generative",
    "graft": "continual.strategies.graft.strategy:Graft",
    "hypercrl": "continual.strategies.hypercrl:HyperCRL",
    "ider": "continual.strategies.ider:IDER",
    "joint": "continual.strategies.oer:Joint",
    "loradt": "continual.strategies.loradt:LoRADT",
    "losse": "continual.strategies.losse:Losse",
    "mhdt": "continual.strategies.mhdt.strategy:MHDT",
    "oer": "continual.strategies.oer:OER",
    "packnet": "continual.strategies.packnet:PackNet",
    "replay": "continual.strategies.replay:Replay",
    "separate": "continual.strategies.baselines:Separate",
    "si": "continual.strategies.regularisation:SI",
}

# The forms that strategies take for the learner flow.
FLOW_STRATEGIES = {
    "agem": "continual.strategies.flows:AGEM",
    "ewc": "continual.strategies.flows:EWC",
    "finetune": "continual.strategies.flows:Finetune",
    "gem": "continual.strategies.flows:GEM",
    "joint": "continual.strategies.flows:Joint",
    "replay": "continual.strategies.flows:Replay",
    "separate": "continual.strategies.flows:Separate",
    "si": "continual.strategies.flows:SI",
}

SELECTORS = {
    "coverage": "continual.selectors.heuristics:Coverage",
    "match": "continual.selectors.heuristics:Match",
    "mbes": "continual.selectors.mbes:MBES",
    "model": "continual.selectors.mbes:MostLikely",
    "online": "continual.selectors.online:Online",
    "random": "continual.selectors.heuristics:RandomRows",
    "reservoir": "continual.selectors.heuristics:Reservoir",
    "reward": "continual.selectors.heuristics:HighestReward",
    "surprise": "continual.selectors.heuristics:TDError",
}

# By the `kind` in a stored policy. A learner whose kind is its own name needs no line here.
ACTORS = {
    "adapted-transformer": "continual.strategies.loradt:AdaptedTransformerActor",
    "beam-search": "learners.tt.actor:BeamActor",
    "chunk-mlp": "learners.bc:ChunkMLPActor",
    "fowm": "learners.fowm:FOWMActor",
    "goal-mlp": "learners.gcbc:GoalActor",
    "grafted": "continual.strategies.graft.network:GraftedActor",
    "guided": "learners.cfgrl:GuidedActor",
    "headed-transformer": "continual.strategies.mhdt.network:HeadedTransformerActor",
    "idempotent": "continual.strategies.ider:IdempotentActor",
    "latent-planning": "learners.pldm:LatentActor",
    "masked": "learners.mtm.actor:MaskedActor",
    "mlp": "policy.actors:MLPActor",
    "multi-task": "learners.pretraining.actor:MultiTaskActor",
    "none": "policy.actors:NoNetwork",
    "owned": "continual.strategies.packnet:OwnedActor",
    "planning": "continual.strategies.world_models:PlanningActor",
    "predictive-coding": "learners.gcpc:CodingActor",
    "prompted": "learners.adt.actor:PromptedActor",
    "separate": "continual.strategies.baselines:SeparateActor",
    "slotted": "continual.strategies.oer:SlottedActor",
    "subgoals": "learners.hiql:SubgoalActor",
    "transformer": "learners.dt.actor:TransformerActor",
    "valued-transformer": "learners.dtr:ValuedActor",
}

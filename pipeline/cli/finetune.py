"""The command that carries a policy on online."""

from dataclasses import asdict

from .learn import Trust
from .options import EnvArguments, Force, Register, Sets, parse_pairs
from .output import Output, short, showing_events


def finetune(
    policy: str,
    /,
    *,
    steps: int,
    env: str | None = None,
    env_args: EnvArguments = None,
    data: str | None = None,
    into: str | None = None,
    seed: int = 0,
    sets: Sets = None,
    trust: Trust = None,
    eval_every: int | None = None,
    register: Register = None,
    force: Force = False,
) -> Output:
    """Carry a policy on in a simulator, with its critics and its logs.

    Args:
        policy: A folder or a models:/ URI. It needs its critics, as iql, td3bc and fql keep them.
        steps: Env steps. The last episode is played to its end.
        env: A Gymnasium id, or module:Class. By default the env of the policy's logs.
        data: The logs that fill half of each batch. By default those that the policy learned from.
        into: The dataset for the new episodes. By default LOGS-online.
        seed: Fixes the episodes and the updates.
        eval_every: Score the policy every so many env steps, besides at the start and the end.
    """
    settings, arguments = parse_pairs(sets, "--set"), parse_pairs(env_args, "--env-arg")
    from .. import api
    from ..policy.folder import SPEC_FILE, PolicySpec

    with showing_events():
        result = api.finetune(
            policy, steps=steps, env=env, env_args=arguments, data=data, into=into, seed=seed,
            settings=settings, trust=trust or (), eval_every=eval_every, register=register, force=force,
        )  # fmt: skip
    [folder], returns = result.policies, result.curves()["mean_return"].drop_nulls()
    dataset = PolicySpec.model_validate_json((folder / SPEC_FILE).read_bytes()).trained_on[-1]
    before, after = returns[0], returns[-1]
    lines = [f"Mean return: {before:.5g} before, {after:.5g} after", f"Policy: {short(folder)}"]
    lines += [f"New episodes: {dataset}", *([f"Model: {result.model}"] if result.model else [])]
    values = asdict(result) | {"dataset": dataset, "return_before": before, "return_after": after}
    return Output(values, *lines, then=["evaluate", result.model or short(folder)])

"""Results as a comparison stores them, made from given scores. A return of 100 is a score of 1."""

from replaylake.core.schema import EnvSpec, ReferenceScores
from replaylake.evaluation.results import SeedRecord, TaskRecord, Training
from replaylake.report.ranking import Entry, SeedResult

REFERENCES = ReferenceScores(random=0, expert=100)


def training(seeds, tasks, references=REFERENCES, kept_bytes=1000):
    about = {"episodes": 4, "steps": 80, "mean_return": 50, "env": EnvSpec(id="Env-v0")}
    return Training(
        name="method",
        config={"learner": "td3bc", "settings": {}},
        network={},
        parameters=10,
        kept_bytes=kept_bytes,
        tasks=[TaskRecord(name=task, ref=f"{task}@0", references=references, **about) for task in tasks],
        seeds=seeds,
    )


def entry(method, sequence, finals, tasks=("a", "b"), references=REFERENCES, kept_bytes=1000, **more):
    """A seed per final score, which it has on every task after the last. None is a seed that diverged."""

    def seed(number, final):
        if final is None:
            return SeedRecord(seed=number, divergence="q was not finite", curves=[])
        count = len(tasks)
        rows = [[100.0] * after + [None] * (count - after) for after in range(1, count)]
        returns = [*rows, [100 * final] * count]
        return SeedRecord(
            seed=number, divergence=None, curves=[], returns=returns, learner_returns=[100] * count
        )

    results = {
        number: SeedResult(
            code="", seconds=1, training=training([seed(number, final)], tasks, references, kept_bytes)
        )
        for number, final in enumerate(finals)
    }
    folders = (
        {seed: folder / f"seed-{seed}" for seed in results} if (folder := more.pop("folder", None)) else {}
    )
    return Entry(method, sequence, {}, more.pop("seeds", tuple(results)), results, folders, **more)

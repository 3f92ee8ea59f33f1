from types import SimpleNamespace

import pytest

from replaylake.config import ProjectConfig
from replaylake.continual.config import ContinualConfig
from replaylake.core.errors import ConfigError
from replaylake.core.settings import parse_yaml
from replaylake.workflows.compare.grid import cells_of
from replaylake.workflows.compare.study import schedule
from tests.stages.support import REPOSITORY, tiny_params


def cells(methods=None, settings=None, **compare):
    training = {"tasks": ["a", "b"], "steps": 10, "seeds": [0, 1], "settings": settings or {}}
    return cells_of(
        ProjectConfig.parse({"training": training, "methods": methods, "compare": compare}, "file")
    )


def names(found):
    return [cell.method for cell in found]


def test_an_axis_multiplies_only_the_cells_that_read_it():
    grid = {
        "strategy": ["finetune", "oer", "mhdt"],
        "selector": ["random", "mbes"],
        "replay_rows": [20, 100],
        "settings.dynamics_steps": [5, 50],
    }
    assert names(cells(grid=grid)) == [
        "finetune",
        "oer random replay_rows=20",
        "oer random replay_rows=100",
        "oer mbes replay_rows=20 dynamics_steps=5",
        "oer mbes replay_rows=20 dynamics_steps=50",
        "oer mbes replay_rows=100 dynamics_steps=5",
        "oer mbes replay_rows=100 dynamics_steps=50",
        "mhdt replay_rows=20",
        "mhdt replay_rows=100",
    ]


def test_the_grid_overrides_a_method_and_a_method_the_training():
    methods = {"own": {"strategy": "oer", "steps": 7, "settings": {"batch_size": 2, "learning_rate": 0.2}}}
    shared = {"hidden": [4], "batch_size": 1, "learning_rate": 0.1}
    first, second = cells(methods, shared, grid={"settings.learning_rate": [0.3, 0.4]})
    assert (first.method, second.method) == ("own learning_rate=0.3", "own learning_rate=0.4")
    assert first.config.steps == 7
    assert first.config.settings == {"hidden": [4], "batch_size": 2, "learning_rate": 0.3}


def test_settings_can_vary_together():
    together = [{"hidden": [8], "batch_size": 4}, {"hidden": [16], "batch_size": 2}]
    assert [cell.config.settings for cell in cells(grid={"settings": together})] == together


def test_a_pipelines_config_compares_its_methods():
    found = cells_of(ProjectConfig.parse(tiny_params() | {"compare": None}, "params.yaml"))
    assert names(found) == ["finetune", "oer"]
    # The method's settings for mbes are no mistake where the grid leaves that selector out.
    narrowed = tiny_params() | {"compare": {"grid": {"selector": "random"}}}
    assert "chains" not in cells_of(ProjectConfig.parse(narrowed, "params.yaml"))[1].config.settings


def test_the_manuals_example():
    text = (REPOSITORY / "docs/how-to/compare.md").read_text("utf-8").split("```yaml")[1].split("```")[0]
    found = cells_of(ProjectConfig.parse(parse_yaml(text, "docs"), "docs"))
    assert [cell.sequence for cell in found] == ["rising"] * 8 + ["falling"] * 6
    assert "finetune" in names(found)


def test_grids_add_up_over_sequences_and_seeds():
    found = cells(
        sequences={"easy": ["a", "b"], "hard": ["c@1", "d"]},
        grid=[
            {"strategy": ["ewc", "si"]},
            {"strategy": "ewc", "tasks": ["hard", ["b", "a"], ["a", "b"]], "seeds": [1, 5]},
        ],
        exclude={"strategy": "si", "tasks": "hard"},
    )
    assert [(str(cell), cell.tasks, cell.seeds) for cell in found] == [
        ("ewc on easy", ("a", "b"), (0, 1, 5)),
        ("si on easy", ("a", "b"), (0, 1)),
        ("ewc on hard", ("c@1", "d"), (0, 1, 5)),
        ("ewc on b, a", ("b", "a"), (1, 5)),
    ]


def test_one_task_and_no_strategy_is_a_plain_learner():
    plain, continual = cells(grid={"tasks": [["a"]], "strategy": [None, "oer"], "learner": "bc"})
    assert (plain.method, continual.method) == ("bc", "oer")
    assert not isinstance(plain.config, ContinualConfig) and isinstance(continual.config, ContinualConfig)


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"grid": {"stratgy": ["oer"]}}, "Did you mean 'strategy'"),
        ({"grid": {"learning_rate": [0.1]}}, "settings.learning_rate"),
        ({"grid": {"settings.lerning_rate": [0.1]}}, "Did you mean 'learning_rate'"),
        ({"grid": {"strategy": "finetune", "settings.chains": [1, 2]}}, "no cell has the setting 'chains'"),
        ({"grid": {"strategy": ["ore"]}}, "Did you mean 'oer'"),
        ({"grid": {"strategy": "finetune", "selector": "mbs"}}, "Did you mean 'mbes'"),
        ({"grid": {"strategy": []}}, "strategy has no values"),
        ({"grid": {"method": ["absent"]}}, "unknown method 'absent'"),
        ({"grid": {"tasks": ["a", "b"]}}, r"as in \[\[a, b\], \[b, a\]\]"),
        ({"grid": {"steps": [0]}}, "steps: Input should be greater than 0"),
        ({"grid": {"settings.hidden": [8, 8]}}, "hidden=8.*hidden"),
        ({"grid": {"seeds": [-1]}}, "seeds"),
        ({"grid": {"settings": [3]}}, "settings must be a mapping"),
        ({"grid": {"steps": list(range(1, 200)), "replay_rows": list(range(1, 200))}}, "39,601 points"),
        ({"grid": [{"scored": "final"}, {"scored": "matrix"}]}, "two different cells"),
        ({"exclude": {"steps": 10}}, "leaves no cell"),
        ({"exclude": {"strategy": "graft"}}, "leaves no cell"),
        ({"gird": {}}, "Did you mean 'grid'"),
    ],
)
def test_mistakes_are_named(section, words):
    with pytest.raises(ConfigError, match=words):
        cells(**section)


def stages(**compare):
    return [
        SimpleNamespace(config=c.config, workers=1, datasets=lambda c=c: c.tasks) for c in cells(**compare)
    ]


def test_workers_side_by_side_never_want_the_same_learner():
    grid = {"selector": "random", "replay_rows": [1, 2]}
    ordered = schedule(stages(grid=grid | {"tasks": [["a", "b"], ["b", "a"]]}), workers=2)
    assert [(stage.datasets()[0], stage.workers) for stage in ordered] == [("a", 1), ("b", 1)] * 2
    assert [stage.workers for stage in schedule(stages(grid=grid), workers=2)] == [2, 1]

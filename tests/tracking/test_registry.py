import json
import re
import sqlite3
import subprocess
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from mlflow.entities.model_registry import RegisteredModel
from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
from mlflow.store.entities import PagedList
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import Engine, event

import replaylake
from replaylake.core.errors import ConfigError
from replaylake.policy import Policy
from replaylake.registry import promote as releasing
from replaylake.registry.model_card import code
from replaylake.tracking import registry
from replaylake.tracking.model_folder import saved_model
from replaylake.tracking.runs import start_run
from tests.stages.support import SMALL, write_log
from tests.toys import Slider
from tests.tracking.support import fitted

FROZEN = Path(__file__).parents[1] / "frozen" / "policies"
# As the first release tagged them. A fingerprint that changes makes a second version of the same policy.
FINGERPRINTS = {
    "continual": "95a2d0b3b597dd27c6d0abb6f60f527449d601c21957cbe48246568a1144eff4",
    "transformer": "83ef4bf2286aebaeb157bfe8d6c0951196b0ac085a83824d71132b94aaae31f7",
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, data = tmp_path_factory.mktemp("policies"), Slider().data(episodes=4)
    return [fitted(data, seed=seed).save(root / str(seed)) for seed in range(3)]


def aliases(project, model="m"):
    versions = registry.list_versions(project.tracking(), model)
    return {alias: version.version for version in versions for alias in version.aliases}


def promoted(project, folders, model="m"):
    for folder in folders:
        releasing.promote(project, model, releasing.register_challenger(project, model, folder))


class Killed(BaseException):
    pass


@contextmanager
def killed_at(write):
    """The store takes `write` writes, and none after them."""
    writes = count()

    def cut(connection, cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")) and next(writes) >= write:
            raise Killed

    event.listen(Engine, "before_cursor_execute", cut)
    try:
        yield
    finally:
        event.remove(Engine, "before_cursor_execute", cut)


def at_every_cut(project, step):
    """Yields after each interrupted and then repeated `step`, always from the same start."""
    store, start = sqlite3.connect(project.state / "mlflow.db"), sqlite3.connect(":memory:")
    store.backup(start)
    for write in count():
        start.backup(store)
        try:
            with killed_at(write):
                step()
        except Killed:
            step()
            yield
        else:
            assert write > 2
            return


def test_a_challenger_waits_until_it_is_promoted(project, folders, cli):
    assert releasing.champion(project, "m") is None and releasing.rolled_back(project, "m") == set()
    assert [cli("model", "register", folders[0], "m")["version"] for _ in range(2)] == [1, 1]
    assert aliases(project) == {"challenger": 1} and releasing.champion(project, "m") is None

    assert cli("model", "promote", "m", "--reason", "first") == {"model": "m", "version": 1, "previous": None}
    assert releasing.register_challenger(project, "m", folders[0]) == 1
    assert aliases(project) == {"champion": 1}

    releasing.register_challenger(project, "m", folders[1], {"verdict": "reject", "reasons": ["worse"]})
    assert releasing.champion(project, "m").fingerprint == Policy.load(folders[0]).fingerprint
    first, second = cli("model", "ls", "m")["models"]
    assert (first["promoted_because"], second["verdict"]) == ("first", "reject")
    assert cli("model", "promote", "models:/m@challenger")["previous"] == 1


def test_rollback_walks_back_through_the_champions_and_marks_each(project, folders, cli):
    promoted(project, folders)
    cli("model", "promote", "m", 2)

    assert [cli("model", "rollback", "m")["version"] for _ in range(2)] == [3, 1]
    assert "no earlier champion" in cli("model", "rollback", "m", fails=True)
    assert releasing.rolled_back(project, "m") == {Policy.load(folder).fingerprint for folder in folders[1:]}
    with pytest.raises(ConfigError, match="was rolled back"):
        releasing.promote(
            project, "m", releasing.register_challenger(project, "m", folders[2]), unattended=True
        )
    assert aliases(project) == {"champion": 1, "challenger": 3}

    cli("model", "promote", "m/3")
    assert releasing.rolled_back(project, "m") == {Policy.load(folders[1]).fingerprint}


def test_rollback_skips_mere_challengers_and_remembers_an_alias_moved_by_hand(project, folders):
    for folder in folders:
        releasing.register_challenger(project, "m", folder)
    project.tracking().client.set_registered_model_alias("m", "champion", "1")
    releasing.promote(project, "m")
    assert releasing.rollback(project, "m") == releasing.Move("m", 1, 3)


def test_a_registry_whose_search_results_have_no_aliases_or_tags(project, folders, cli, monkeypatch):
    """Unity Catalog's are such. Here MLflow's own classes for them wrap the results of a real search."""

    def bare(method, strip):
        search = getattr(SqlAlchemyStore, method)

        def stripped(*arguments, **options):
            page = search(*arguments, **options)
            return PagedList([strip(found) for found in page], page.token)

        monkeypatch.setattr(SqlAlchemyStore, method, stripped)

    bare("search_registered_models", lambda found: RegisteredModel(found.name))
    bare("search_model_versions", lambda found: ModelVersionSearch(found.name, found.version, 0))
    promoted(project, [*folders[:2], folders[1]])

    assert cli("model", "rollback", "m") == {"model": "m", "version": 1, "previous": 2}
    assert [version["aliases"] for version in cli("model", "ls")["models"]] == [["champion"], []]


def test_work_on_one_model_searches_no_others(project, folders, cli, monkeypatch):
    promoted(project, folders[:1], "base")
    monkeypatch.setattr(SqlAlchemyStore, "search_registered_models", lambda *_, **__: pytest.fail("searched"))
    promoted(project, folders[1:])
    parent = Policy.load(folders[0]).fingerprint
    project.tracking().client.set_model_version_tag("m", "1", "parent", parent)

    cli("model", "rollback", "m")
    assert len(cli("model", "ls", "m")["models"]) == 2
    assert cli("model", "lineage", "m")["ancestors"] == [{"fingerprint": parent, "uri": "models:/base/1"}]


def test_mistakes_change_nothing(project, folders, cli):
    promoted(project, folders[:1])
    broken = releasing.register_challenger(project, "m", folders[1])
    run_id = registry.resolve(project.tracking(), f"models:/m/{broken}").run_id
    next(project.state.rglob(f"{run_id}/**/weights.safetensors")).write_bytes(b"junk")
    releasing.register_challenger(project, "other", folders[0])
    for command, message in {
        "promote m": "weights.safetensors",
        "promote m 7": "no version 7",
        "promote m/1 2": "one too many",
        "promote x'y": "Unknown model",
        "rollback othr": "Did you mean 'other'",
        "rollback other": "no champion",
        "lineage m@best": "no alias 'best'",
        "register nowhere m": "not a policy folder",
        f"register {folders[0]} a/b": "model",
    }.items():
        assert message in cli("model", *command.split(), fails=True)
    assert aliases(project) == {"champion": 1, "challenger": 2}


@pytest.mark.slow
def test_an_interrupted_registration_is_completed(project, folders):
    decision = {"verdict": "promote", "reasons": ["it is better"]}
    for _ in at_every_cut(project, lambda: releasing.register_challenger(project, "m", folders[0], decision)):
        (version,) = project.tracking().client.search_model_versions()
        assert aliases(project) == {"challenger": 1} and "it is better" in version.description


@pytest.mark.slow
def test_an_interrupted_promotion_or_rollback_is_completed(project, folders):
    promoted(project, folders[:2])
    releasing.register_challenger(project, "m", folders[2])
    for _ in at_every_cut(project, lambda: releasing.promote(project, "m", reason="why")):
        assert aliases(project) == {"champion": 3}
        assert registry.resolve(project.tracking(), "models:/m/3").tags["promoted_because"] == "why"
        assert releasing.rollback(project, "m").version == 2
    for _ in at_every_cut(project, lambda: releasing.rollback(project, "m")):
        assert aliases(project) == {"champion": 2} and len(releasing.rolled_back(project, "m")) == 1
        assert releasing.rollback(project, "m").version == 1


def test_versions_of_the_first_release_load_roll_back_and_are_promoted(project, cli):
    store = project.tracking()
    store.client.create_registered_model("m")
    for number, (name, fingerprint) in enumerate(FINGERPRINTS.items(), 1):
        with start_run(store, "register", {}) as run, saved_model(Policy.load(FROZEN / name)) as folder:
            store.client.log_artifacts(run.id, str(folder), "model")
            source = f"{store.client.get_run(run.id).info.artifact_uri}/model"
            store.client.create_model_version("m", source, run.id, tags={"fingerprint": fingerprint})
            store.client.set_registered_model_alias("m", "champion", str(number))

    assert cli("model", "rollback", "m")["version"] == 1
    assert cli("model", "lineage", "m")["fingerprint"] == FINGERPRINTS["continual"]
    assert releasing.register_challenger(project, "m", FROZEN / "transformer") == 2
    assert cli("model", "promote", "m")["version"] == 2
    assert "transformer" in cli("model", "card", "m")["card"]


def test_lineage_leads_to_config_commit_data_files_and_ancestors(project, cli, capsys):
    def commit():
        git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "x"], check=True)
        return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()

    subprocess.run(["git", "init", "-q"], check=True)
    trained_at = commit()
    write_log(project.root / "monday.csv")
    write_log(project.root / "tuesday.csv", reward="-2.5")
    monday = cli("import", "monday.csv", "--into", "plant")["version"]
    cli("train", "plant", "--learner", "bc", "--steps", 2, *SMALL, "--register", "m")
    both = cli("import", "tuesday.csv", "--into", "plant")["version"]
    low = cli("dataset", "select", "plant", "--where", "episode_return < -6", "--into", "low")["version"]
    second = cli("train", "low", "--learner", "bc", "--steps", 3, *SMALL, "--from", "models:/m@champion")
    commit()
    cli("model", "register", second["policies"][0], "m")

    project.lake.gc(grace=timedelta(0))
    assert len(project.lake.open(f"plant@{monday}")) == 2
    (project.root / "datasets").rename(project.root / "gone")
    traced = cli("model", "lineage", "m@challenger")
    assert (traced["commit"], traced["training_run"]) == (trained_at, second["run_id"])
    assert (traced["config"]["steps"], traced["config"]["settings"]["hidden"]) == (3, [8])
    assert {data["ref"]: data["sources"] for data in traced["datasets"]} == {
        f"plant@{monday}": {"monday.csv": 2},
        f"low@{low}": {"tuesday.csv": 2},
    }
    made_by = [(step["operation"], step["ref"]) for step in traced["datasets"][1]["made_by"]]
    assert made_by == [("select", f"low@{low}"), ("import", f"plant@{both}")]
    first = replaylake.load_policy("models:/m/1").fingerprint
    assert traced["ancestors"] == [{"fingerprint": first, "uri": "models:/m/1"}]
    assert replaylake.cli.main(["model", "lineage", "m/2"]) == 0
    assert traced["fingerprint"] in capsys.readouterr().out


def test_the_card_keeps_text_as_text_and_fits_the_description(project, tmp_path, cli):
    text = "``` <img src=x> [a](b) | *c*\n# d `"
    folder = fitted(Slider().data(episodes=4, name=text)).save(tmp_path / "policy")
    decision = {"verdict": "reject", "reasons": [text] * 200, "tasks": [{text: text, "estimate": 1.5}]}
    releasing.register_challenger(project, "m", folder, decision)

    card = cli("model", "card", "m/1")["card"]
    page = MarkdownIt("commonmark").enable("table").render(card)
    assert set(re.findall(r"<(\w+)", page)) == {"h1", "h2", "p", "ul", "li", "code"}
    assert page.count("<h1>") == 1 and "<code>1.5</code>" in page
    store = project.tracking()
    assert registry.attachment(store, registry.resolve(store, "models:/m/1"), "card.md") == card
    shown = store.client.get_model_version("m", "1").description
    assert len(shown) <= 5000 < len(card) and card.startswith(shown.rpartition("\n\n")[0])
    assert cli("model", "lineage", "m/1")["decision"] == json.loads(json.dumps(decision))


@pytest.mark.parametrize("text", ["`", "a``b", "`a` `", "\\", "<b>", "a|b"])
def test_a_code_span_holds_exactly_its_text(text):
    (span,) = MarkdownIt("commonmark").parseInline(code(text))[0].children
    assert (span.type, span.content) == ("code_inline", text)

"""Every command, flag, import, argument and setting of release 1 is still accepted."""

import inspect
import json
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

import replaylake
from replaylake.cli import main

from .conftest import FROZEN

SURFACE = json.loads((FROZEN / "surface.json").read_text())
SETTINGS = {name: keys for names, keys in SURFACE["settings"].items() for name in names.split(", ")}
NONSENSE = [[{"fits": [None]}], 0.5]

LEARNERS = (
    "adt awac bc cfgrl cfpi cql dt dtr fdvl gcbc gcpc iql mamba modt mtm ota pldm rebrac recoil td3bc tt"
)
SELECTORS = "coverage match online random reward surprise mbes model reservoir"
TRANSFORMS = "inverse-dynamics otr preferences relabel stitch synther trajectory-labels"
BEHAVIOURS = "search oscillator sac jump-start sequence-rl"


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_takes_its_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    assert main([*command.split(), "--help"]) == 0
    text = capsys.readouterr().out
    assert f"Usage: replaylake {command}" in text
    assert set(SURFACE["commands"][command]) <= set(re.findall(r"--[\w-]+", text))


@pytest.mark.parametrize("module", SURFACE["python"])
def test_a_module_has_its_names_and_they_take_their_arguments(module):
    imported = import_module(module)
    for name, released in SURFACE["python"][module].items():
        thing = reduce(getattr, name.split("."), imported)
        if not released:
            continue
        parameters = inspect.signature(getattr(thing, "fn", thing)).parameters
        assert [key for key in parameters if key in released] == released, name
        added = [p for key, p in parameters.items() if key not in (*released, "self")]
        assert all(p.default is not p.empty or p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in added), (
            name
        )
        positional = [key for key, p in parameters.items() if p.kind != p.KEYWORD_ONLY and key != "self"]
        kept = [key for key in positional if key in released]
        assert positional[: len(kept)] == kept, name


@pytest.fixture(scope="module")
def lake_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surface")
    (folder / "log.csv").write_text("episode,obs_0,action,reward\n0,0,0.5,1\n0,1,-0.5,0\n0,2,0,1\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPLAYLAKE_HOME", str(folder))
        patch.delenv("REPLAYLAKE_LAKE", raising=False)
        assert main(["import", str(folder / "log.csv"), "--into", "log"]) == 0
    return folder


@pytest.mark.parametrize("section", SETTINGS)
def test_a_section_knows_its_settings(section, lake_folder, capsys, monkeypatch):
    """Each key is given a nonsensical value, and must be refused for that value, not for its name."""
    monkeypatch.chdir(lake_folder)

    def refusal(key):
        try:
            _give(section, key)
        except replaylake.ReplaylakeError as error:
            return str(error)
        return capsys.readouterr().err

    def is_unknown(key):
        return (
            re.search(r"(unknown key|unknown setting|has no setting) '", refusal(key), re.IGNORECASE)
            is not None
        )

    assert [key for key in SETTINGS[section] if is_unknown(key)] == []
    misspelt = {key.rpartition(".")[0]: f"{key}_x" for key in SETTINGS[section]}  # one in each subsection
    assert [key for key in misspelt.values() if not is_unknown(key)] == []


def _give(section, key):
    """Hand over the key with a nonsensical value, as a user would."""
    settings = {key: NONSENSE}
    if section == "params.yaml":
        _run_with_file(_nested(key), "run", "given.yaml")
    elif section == "The compare section":
        _run_with_file({"compare": _nested(key)}, "compare", "given.yaml", "--dry-run")
    elif section == "A log's spec":
        _run_with_file(
            _nested(key), "import", "log.csv", "--into", "again", "--spec", "given.yaml", "--dry-run"
        )
    elif section == "Engine":
        replaylake.train("log", steps=1, settings=settings)
    elif section in LEARNERS.split():
        replaylake.train("log", steps=1, learner=section, settings=settings)
    elif section in SELECTORS.split():
        replaylake.continual_train(["log"], steps=1, strategy="oer", selector=section, settings=settings)
    elif section in TRANSFORMS.split():
        replaylake.transform(section, "log", into="made", settings=settings)
    elif section in BEHAVIOURS.split():
        command = ["collect", "NoSuchEnv-v0", "--into", "made", "--episodes", "1", "--behaviour", section]
        assert main([*command, "--set", f"{key}={json.dumps(NONSENSE)}"]) == 2
    else:
        replaylake.continual_train(["log"], steps=1, strategy=section, settings=settings)


def _nested(key):
    return reduce(
        lambda inner, name: {name: inner}, reversed(key.replace("NAME", "name").split(".")), NONSENSE
    )


def _run_with_file(values, *arguments):
    Path("given.yaml").write_text(json.dumps(values))
    assert main(list(arguments)) == 2

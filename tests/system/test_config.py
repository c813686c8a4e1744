"""What the command line and conf/ mean, and what they refuse."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from pgo2_lightning.runs.compose import compose, layered, load_config, parse, save_config
from pgo2_lightning.runs.keys import KEYS, unknown_key
from pgo2_lightning.runs.reference import markdown
from pgo2_lightning.runs.trusting import named_in
from pgo2_lightning.trust import is_trusted


@pytest.fixture
def show(lab, capsys):
    def shown(*arguments):
        assert lab.command("train", "--show", *arguments) == 0
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return shown


def at(tree, key):
    for name in key.split("."):
        tree = tree[name]
    return tree


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("offline.stpes=5", "Did you mean 'offline.steps'"),
        ("+model.widht=1", "Did you mean 'model.width'"),
        ("offline.queries=5", "Did you mean 'online.queries'"),
        ("offline=5", "is a section"),
        ("offline.lr.x=5", "Unknown key"),
        ("seed", "key=value"),
        ("algo=pgo", "Did you mean 'pgo2'"),
        ("task=grid", "Did you mean 'gridworld'"),
        ("online.strategy=greedy", "Did you mean 'q_greedy'"),
        ("experiment=nope", "nope.yaml"),
        ("offline.lr=abc", "offline.lr must be a number"),
        ("offline.lr=nan", "offline.lr must be a number"),
        ("offline.lr=null", "offline.lr must be a number"),
        ("offline.steps=1.5", "whole number"),
        ("offline.steps=true", "whole number"),
        ("online.guard=1", "true or false"),
        ("offline.steps=${seed}", "whole number"),
        ("task.action_low=[a]", "task.action_low must be a number"),
        ("callbacks=5", "callbacks.NAME=VALUE"),
        ("offline.steps=0", "above 0"),
        ("online.queries=-1", "from 0 to"),
        ("algo.gamma=1", "below 1"),
        ("seed=1,2", "--multirun"),
        ("seed=[1", "Cannot read"),
        ("task.env_id=Pendulum-v1", "only with task=custom"),
        ("offline.held_out=0.6", "from 0 to 0.5"),
        ("task=custom data.path=none.csv task.action_count=2", "none.csv"),
        ("task=custom data.path=none.csv task.env_id=Nope-v0", "Nope"),
        ("task=custom data.path=none.csv task.action_low=1 task.action_high=0", "below"),
        ("task=custom data.path=none.csv task.action_low=-3e38 task.action_high=3e38", "within"),
        ("callbacks.a=nowhere.Thing", "cannot load"),
        ("callbacks.a=lab_parts.Constant", "not a subclass of Callback"),
        ("callbacks.a=lab_parts.Interrupt", "missing a required argument: 'how'"),
        ("callbacks.a=lab_parts.Interrupt callbacks.a.stpe=1", "Did you mean 'callbacks.a.step'"),
        ("callbacks.a=5 callbacks.a.b=1", "must name a class"),
        ("online.strategy=lab_parts.Constant", "missing a required argument: 'action'"),
        ("trainer.accelerator=gpu trainer.devices=99", "torch finds"),
        ("trainer.num_nodes=2", "torchrun"),
        ("--multirun seed=0,1 trainer.devices=2", "one rank"),
        ("--multirun offline.steps=5,0", "above 0"),
        ("--multirun seed=0,1 resume=true", "needs run.dir"),
        ("resume=true", "needs run.dir"),
    ],
)
def test_a_mistake_is_refused_before_any_work(settings, message, lab, capsys):
    assert lab.command("train", *settings.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(lab.path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("task.env_id=Pendulum-v1", "outside its bounds"),
        ("task.env_id=lab_envs:DictTank-v0", "2 observation columns"),
        ("task.action_count=3", "does not fit"),
        ("task.action_low=[0,0] task.action_high=[100,100]", "do not fit"),
        ("task.action_low=[0] task.action_high=[101]", "do not fit"),
        ("task.env_kwargs.depth=3", "depth"),
        ("algo.backup=tabular", "discrete actions"),
        ("model.encoder=lab_parts.Encoder model.encoder.size=big", "of type int"),
        ("offline.from_run=elsewhere", "not a run folder"),
    ],
)
def test_inputs_that_do_not_fit_leave_no_folder(settings, message, lab, capsys):
    assert lab.train("Tank", *settings.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(lab.path.iterdir())


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("offline.lr=1e-3", 0.001),
        ("offline.lr=1", 1.0),
        ("offline.steps=1e4", 10_000),
        ("+online.queries=0", 0),
        ("++seed=3", 3),
        ("metric.gamma=null", None),
        ("data.path=my logs/a,b [2024] (ü)=1.csv", "my logs/a,b [2024] (ü)=1.csv"),
        ("data.path='a b.csv'", "a b.csv"),
        ("data.path=${oc.env:HOME}", "${oc.env:HOME}"),
        ("run.dir=007", "007"),
        ("run.dir=~/a", str(Path.home() / "a")),
        ("data.columns.observations=[débit (m³/h), 01,*_temp]", ["débit (m³/h)", "01", "*_temp"]),
        ("data.columns.observations=['a,b',c]", ["a,b", "c"]),
        ("data.columns.actions=valve", ["valve"]),
        ("callbacks.a={_target_:m.C,every:2}", {"_target_": "m.C", "every": 2}),
    ],
)
def test_a_value_means_what_was_typed(setting, value, show):
    found = at(show(setting)[0], setting.lstrip("+").partition("=")[0])
    assert (found, type(found)) == (value, type(value))


def test_later_layers_win(lab, show):
    (lab.path / "conf/experiment").mkdir(parents=True)
    (lab.path / "conf/config.yaml").write_text(
        "seed: 1\nmetric:\nonline: {queries: 7, metric_lr: 2, fit_lr: 1e-4}\ncallbacks: {a: m.A}\n"
    )
    (lab.path / "conf/experiment/x.yaml").write_text(
        "algo: pgo2_paper\nseed: 2\nonline: {queries: 8}\ncallbacks: {b: m.B}\n"
    )
    (config,) = show("experiment=x", "seed=3")
    keys = "algo.backup", "online.metric_lr", "online.fit_lr", "online.queries", "seed", "callbacks"
    assert [at(config, key) for key in keys] == ["max", 2, 1e-4, 8, 3, {"a": "m.A", "b": "m.B"}]
    assert at(show("experiment=x", "algo=pgo2")[0], "algo.backup") == "auto"


@pytest.mark.parametrize("text", ["offline: {stpes: 5}", "seed: [", "- 1", "seed: abc"])
def test_a_bad_file_is_named(text, lab, capsys):
    (lab.path / "conf").mkdir()
    (lab.path / "conf/config.yaml").write_text(text)
    assert lab.command("train") == 2
    assert "config.yaml" in capsys.readouterr().err


def test_what_is_shown_can_be_used_as_a_config_file(lab, show):
    shown = show("algo=pgo2_paper", "offline.lr=1e-6")
    (lab.path / "conf").mkdir()
    (lab.path / "conf/config.yaml").write_text(yaml.safe_dump(shown[0]))
    assert show() == shown


def test_a_sweep_is_every_combination_in_a_folder_of_its_own(show):
    configs = show("-m", "seed=range(2)", "algo=pgo2,pgo2_paper", "run.dir=s")
    assert [(at(c, "seed"), at(c, "algo.backup"), at(c, "run.dir")) for c in configs] == [
        (0, "auto", "s/0_seed-0_algo-pgo2"),
        (0, "max", "s/1_seed-0_algo-pgo2_paper"),
        (1, "auto", "s/2_seed-1_algo-pgo2"),
        (1, "max", "s/3_seed-1_algo-pgo2_paper"),
    ]


def test_other_trainer_keys_are_kept_for_lightning_and_their_classes_listed(lab):
    typed = (
        "trainer.precision=bf16-mixed trainer.logger=m.Logger trainer.logger.name=a.b "
        "trainer.plugins=[m.A,{_target_:m.B,inner:{_target_:m.C}}] trainer.profiler=simple"
    )
    config = compose(parse(typed.split())[0])
    assert config.trainer.extra["logger"] == {"_target_": "m.Logger", "name": "a.b"}
    assert {code.name for code in named_in(config).values()} == {"m.Logger", "m.A", "m.B", "m.C"}
    save_config(config, path := lab.path / "config.yaml")
    assert yaml.safe_load(path.read_text())["trainer"]["precision"] == "bf16-mixed"
    assert load_config(path) == config


def test_python_values_and_nested_settings_mean_what_the_command_line_means():
    given = {
        "task": {"name": "custom", "action_low": np.zeros(2), "action_high": (1, 2)},
        "algo": "bc",
        "offline": {"steps": np.int64(5)},
        "run.dir": Path("a"),
    }
    typed = "task=custom task.action_low=[0,0] task.action_high=[1,2] algo=bc offline.steps=5"
    assert compose(given) == compose(parse([*typed.split(), "run.dir=a"])[0])


def test_the_reference_explains_every_key(lab, capsys):
    rows = re.findall(r"^\| `([\w.]+)` \| `.*` \| \S.* \|$", markdown(), re.MULTILINE)
    assert sorted(rows) == sorted(KEYS), "Each key needs a comment at the end of its line."
    assert lab.command("train", "--keys", "offline.lr") == 0
    said = capsys.readouterr().out
    assert re.match(r"offline.lr=0.002 +Adam", said) and re.search("algo=bc +offline.lr=", said)
    assert "offline.steps" not in said
    assert lab.command("train", "--keys", "ofline") == 2
    assert "Did you mean 'offline'" in capsys.readouterr().err


def test_a_borrowing_run_takes_the_training_settings_that_it_is_not_given(show, tmp_path):
    (tree,) = show("task=breakout", "seed=3", "online.queries=7", "model.width=8")
    assert tree["algo"].pop("value_steps")  # as if from before that key, which a preset now sets
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"format": 2} | tree))
    (config,) = show(f"offline.from_run={tmp_path}", "model.width=9")
    keys = "task.name", "seed", "algo.value_steps", "model.width", "online.queries"
    assert [at(config, key) for key in keys] == ["breakout", 3, 0, 9, 100]


def test_it_takes_neither_the_environment_nor_trust_in_a_class(tmp_path):
    theirs = {"task.name": "custom", "task.env_id": "Plant-v0", "model.encoder": "theirs.Encoder"}
    save_config(layered(theirs), tmp_path / "config.yaml")
    config = compose({"offline.from_run": tmp_path})
    assert config.task.env_id is None and not is_trusted(named_in(config)["model.encoder"])


@pytest.mark.parametrize("text", ["${seed}", "${", r"\${a}", "???", "5%24 %", "\udce9"])
def test_a_users_text_is_never_interpolated(text, tmp_path):
    config = compose({"data.where": text, "callbacks.a": {"b": [text]}, f"limits.low.a.{text}": 1})
    save_config(config, tmp_path / "config.yaml")
    config = load_config(tmp_path / "config.yaml")
    assert (config.data.where, config.callbacks) == (text, {"a": {"b": [text]}})
    assert config.limits.low == {f"a.{text}": 1}


def test_another_class_does_not_get_the_last_ones_settings():
    first = {"datamodule": "m.A", "datamodule.x": 1}
    assert layered(first, {"datamodule": {"_target_": "m.B"}}).datamodule == {"_target_": "m.B"}


def hints(key):
    return re.findall("'(.*?)'", str(unknown_key(key)).partition("Did you mean")[2])


def test_every_slip_of_one_key_is_traced_to_it():
    random = np.random.default_rng(0)
    for key in sorted(KEYS.keys() - {"trainer.extra"}):
        at, letter = random.integers(len(key) - 1), random.choice(list("aeinorst"))
        slips = {
            key[:at] + key[at + 1 :],
            key[:at] + letter + key[at:],
            key[:at] + letter + key[at + 1 :],
            key[:at] + key[at + 1] + key[at] + key[at + 2 :],
            key.upper(),
            key.replace(".", "_"),
            f"wrong.{key.rpartition('.')[2]}",
        }
        for slip in slips - KEYS.keys():
            assert key in hints(slip), slip
            assert slip.startswith("wrong.") or len(hints(slip)) <= 2, slip


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("offline.learning_rate", ["offline.lr"]),
        ("discount", ["algo.gamma"]),
        ("online.budget", ["online.queries"]),
        ("offline.batch", ["offline.batch_size"]),
        ("ofline.stpes", ["offline.steps"]),
        ("callback.a", ["callbacks.a"]),
        ("limits.hihg.valve", ["limits.high.valve"]),
        ("model.dropout", []),
        ("model.activation", []),
        ("offline.optimizer", []),
        ("algo.momentum", []),
        ("data.normalise", []),
    ],
)
def test_a_hint_is_related_or_absent(typed, meant):
    assert hints(typed) == meant

"""The manual's examples, run as they are written, with their training cut short.

Each page's `sh` and `python` blocks run in order, in a folder of their own that holds `log.csv`,
`next_month.csv`, `conf/` and `examples/`. A Python block that begins `# name.py` is saved as that
file. Mark a block `bash` or `py` to show it without running it.
"""

import functools
import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import pandas as pd
import pytest
import torch

from examples.tank import write_log
from pgo2_lightning import load_policy
from pgo2_lightning.cli.main import main
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs.config import Config

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\w[^\n]*<<'?(\w+)'?\n.*?^\1$|^\w[^\n]*", re.MULTILINE | re.DOTALL)
PAGES = {
    path.name: text
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if BLOCK.search(text := path.read_text(encoding="utf-8"))
}
# Two months of rows and an ONNX export take over 20 seconds, however short the training.
SLOW = {"tutorial.md"}
# The most that any run may have, whether a page, a preset or a default sets it.
CAPS = {
    "offline": {"steps": 40, "batch_size": 32},
    "online": {"queries": 12, "fit_steps": 5, "metric_updates": 1},
    "model": {"width": 16, "metric_width": 16, "convex_width": 8},
    "metric": {"updates": 1, "batch_size": 8},
    "solver": {"iterations": 2, "train_iterations": 1},
    "dynamics": {"members": 2, "width": 16, "horizon": 4},
    "evaluation": {"max_starts": 2},
    "report": {"every": 10, "plots": False, "progress": False},
}
# The same for the arguments of a page's own Trainer and its callbacks.
ARGUMENTS = {"max_steps": 40, "val_check_interval": 10, "every_n_train_steps": 10}
# So that no page installs a package, or starts a server, by being marked wrongly.
PROGRAMS = ("python", "cat", "cp", "echo", "head", "ls", "mkdir", "printf")


def capped(caps):
    def set_at_most(section, name, value):
        if name in caps:
            value = caps[name] if value is None else min(value, caps[name])
        object.__setattr__(section, name, value)

    return set_at_most


@contextmanager
def working_in(home):
    """With short training, and with the folder's modules importable until the block ends."""
    with chdir(home), pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home)
        main(["train", "--show"])  # so that no default is first read, and kept, under the caps
        patch.setattr("pgo2_lightning.queries.offline_fit._CLONE_STEPS", 20)
        for section, caps in CAPS.items():
            patch.setattr(type(getattr(Config(), section)), "__setattr__", capped(caps))
        try:
            yield
        finally:
            for path in home.glob("*.py"):
                sys.modules.pop(path.stem, None)


def furnish(home):
    for name in ("conf", "examples"):
        shutil.copytree(ROOT / name, home / name)
    write_log(home / "log.csv", shifts=24)
    table = pd.read_csv(home / "log.csv")
    table[table.episode < 12].to_csv(home / "log.csv", index=False)
    table[table.episode >= 12].to_csv(home / "next_month.csv", index=False)


def run_command(command):
    """`pgo2` runs in this process, where the caps apply and torch is loaded already."""
    command = re.sub(r"^python train\.py", "pgo2 train", command)
    program, *words = shlex.split(command.partition("\n")[0], comments=True)
    if program == "pgo2":
        assert main(words) == 0, command
        return
    assert program in PROGRAMS, f"Mark this block `bash`, so that it is not run: {command}"
    command = re.sub(r"^python\b", lambda _: shlex.quote(sys.executable), command)
    subprocess.run(["bash", "-euc", command], check=True, timeout=120)


def run_python(code, page, names):
    if module := re.match(r"# (\w+\.py)\n", code):
        Path(module[1]).write_text(code, encoding="utf-8")
        return
    for name, value in ARGUMENTS.items():
        code = re.sub(rf"\b{name}=[\d_]+", f"{name}={value}", code)
    exec(compile(code, f"<{page}>", "exec"), names)


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """Follows a page once. Returns its folder, and the variables that its Python has set."""

    @functools.cache
    def follow(page):
        home, names = tmp_path_factory.mktemp(Path(page).stem), {"__name__": "__main__"}
        furnish(home)
        with working_in(home):
            for language, code in BLOCK.findall(PAGES[page]):
                if language == "python":
                    run_python(code, page, names)
                    continue
                for command in COMMAND.finditer(code.replace("\\\n", "")):
                    run_command(command[0])
        return home, names

    return follow


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW)) for page in PAGES]
)
def test_the_pages_examples_run(followed, page):
    if "onnx" in "".join(code for _, code in BLOCK.findall(PAGES[page])):
        pytest.importorskip("onnxruntime")
        pytest.importorskip("onnxscript")
    followed(page)


def journal(folder):
    return json.loads((folder / "journal.json").read_text())["queries"]


def test_ask_and_tell_records_each_way_of_telling(followed):
    home, _ = followed("ask-and-tell.md")
    assert [query["reward"] for query in journal(home / "runs" / "a")] == [-12, -3, -9, -2]


def test_the_controller_keeps_the_limit_that_was_set(followed):
    _, names = followed("limits.md")
    assert 40 <= names["action"].item() <= 50


def test_the_export_acts_as_the_policy_does(followed):
    home, names = followed("evaluate-and-export.md")
    expected = load_policy(home / "runs" / "a").act([470, 35])
    assert names["actions"].item() == pytest.approx(expected.item(), abs=0.01)


@pytest.fixture
def run_with(followed):
    """In the folder of extending.md: the run whose config names that class."""
    home, _ = followed("extending.md")

    def find(name):
        return next(p.parent for p in home.glob("runs/*/config.yaml") if name in p.read_text())

    with working_in(home):
        yield find


def test_the_strategy_takes_the_actions_in_turn(run_with):
    assert [query["action"] for query in journal(run_with("LeastAsked"))] == [0, 1, 2, 3] * 3


def test_the_encoder_is_trained_and_saved(run_with):
    final = load_policy(run_with("WithFeatures")).network.encoder.layer.weight
    run_command(
        "pgo2 train model.encoder=encoders.WithFeatures model.encoder.size=8 offline.steps=1 "
        "online.queries=0 run.dir=early"
    )
    assert final.shape == (8, 2)
    assert not torch.equal(load_policy("early").network.encoder.layer.weight, final)


def test_the_last_snapshot_has_the_offline_policys_q(run_with):
    folder = run_with("PolicySnapshots")
    assert sorted(p.name for p in (folder / "snapshots").iterdir()) == ["step-20.pt", "step-40.pt"]
    paths = folder / "snapshots" / "step-40.pt", folder / "policies" / "offline.pt"
    torch.testing.assert_close(
        *(Policy.load(path).network.group("q") for path in paths), rtol=0, atol=0
    )


def test_the_table_holds_the_journal(run_with):
    folder = run_with("QueryTable")
    table = pd.read_csv(folder / "queries.csv")
    assert len(table) == 12
    for row, query in zip(table.to_dict("records"), journal(folder), strict=True):
        assert [row["observation row"], row["observation column"]] == query["observation"]
        assert [row["next row"], row["next column"]] == query["next_observation"]
        assert (row["query"], row["action move"]) == (query["number"], query["action"])
        assert row["reward"] == pytest.approx(query["reward"], rel=1e-12)
        assert row["terminated"] == query["terminated"]


def test_the_datamodule_changes_what_is_learned(run_with):
    weighted, even = (
        Policy.load(run_with(name) / "policies" / "offline.pt")
        for name in ("RecentRows", "QueryTable")
    )
    assert not torch.equal(weighted.network.readout, even.network.readout)


@pytest.mark.usefixtures("run_with")
def test_the_method_trains_asks_and_reads_its_option():
    command = re.findall(r"pgo2 train algo=greedy_clone.*", PAGES["extending.md"])[0]
    run_command(f"{command} run.dir=sharp")
    run_command(f"{command} run.dir=flat algo.options.sharpness=0")
    assert len(journal(Path("sharp"))) == 12
    sharp, flat = (load_policy(name).network.head.biases[-1] for name in ("sharp", "flat"))
    assert not torch.equal(sharp, flat)

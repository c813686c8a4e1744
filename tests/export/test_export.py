import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.cli.main import main
from pgo2_lightning.policies import export
from pgo2_lightning.solvers.box import projected_gradient

# Tracing takes time in proportion to the solver's iterations.
TINY = "offline.steps=20", "solver.iterations=3", "report.progress=false", "report.plots=false"
SPACES = {
    "box": ("task.action_low=[0,-0.1]", "task.action_high=[100,0.1]", "algo.backup=in_sample"),
    "discrete": ("task.action_count=3",),
}
OPENERS = {
    "onnx": """
sys.modules["torch"] = sys.modules["onnx"] = None
import onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
about = session.get_modelmeta().custom_metadata_map
act = lambda rows: session.run(["actions"], {"observations": rows})[0]
assert session.get_inputs()[0].shape == ["batch", 2]
""",
    "pt2": """
import torch
about = {"pgo2": ""}
module = torch.export.load(sys.argv[1], extra_files=about).module()
act = lambda rows: module(torch.tensor(rows))
""",
}
ALONE = """
import json, sys, numpy
sys.modules["pgo2_lightning"] = sys.modules["lightning"] = None
{opener}
batches = [numpy.float32(batch) for batch in json.load(sys.stdin)]
print(json.dumps([json.loads(about["pgo2"]), [act(batch).tolist() for batch in batches]]))
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("export"), np.random.default_rng(0)
    states = rng.normal([500, 0], [10, 1e-3], (300, 2))
    actions = {"box": rng.uniform([0, -0.1], [100, 0.1], (300, 2)), "discrete": rng.random(300) * 3}
    for name, space in SPACES.items():
        taken = actions[name] if name == "box" else actions[name].astype(int)
        rewards = (states[:, 0] - 500) * taken.reshape(300, -1)[:, 0]
        columns = "action_0,action_1" if name == "box" else "action"
        np.savetxt(
            folder / f"{name}.csv",
            np.column_stack([states, taken, rewards, np.ones(300)]),
            fmt="%.9g",
            delimiter=",",
            header=f"obs_0,obs_1,{columns},reward,terminated",
            comments="",
        )
        log, run = f"data.path={folder / name}.csv", f"run.dir={folder / name}"
        assert main(["train", "task=custom", log, *space, *TINY, run]) == 0
    return folder


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        ("box", "onnx"),
        pytest.param("box", "pt2", marks=pytest.mark.slow),
        ("discrete", "onnx"),
        ("discrete", "pt2"),
    ],
)
def test_the_file_acts_alone_as_the_policy_does(runs, space, kind, tmp_path, capfd):
    if kind == "onnx":
        pytest.importorskip("onnxruntime")
    out = tmp_path / f"policy.{kind}"
    out.write_text("an earlier export")
    capfd.readouterr()
    assert main(["export", str(runs / space), "--format", kind, "--out", str(out), "--json"]) == 0
    printed = capfd.readouterr()
    assert printed.err == ""
    assert json.loads(printed.out)["largest_difference"] <= 1e-4
    assert list(tmp_path.iterdir()) == [out]
    assert str(Path(export.__file__).parents[1]).encode() not in out.read_bytes()

    rng = np.random.default_rng(1)
    batches = [rng.normal([500, 0], [15, 1e-3], (size, 2)).tolist() for size in (1, 2, 3, 77)]
    batches.append([[1e30, -1e30], [np.nan, np.inf]])
    done = subprocess.run(
        [sys.executable, "-c", ALONE.format(opener=OPENERS[kind]), out],
        input=json.dumps(batches),
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert (done.returncode, done.stderr) == (0, "")
    about, (*ordinary, wild) = json.loads(done.stdout)
    assert about["observation_names"] == ["obs_0", "obs_1"]
    policy = load_policy(runs / space)
    low, high = np.array([[0, -0.1], [100, 0.1]] if space == "box" else [0, 2])
    for batch, actions in zip(batches, ordinary, strict=False):
        native = policy.act(batch)
        assert np.shape(actions) == native.shape
        assert (np.abs(actions - native) <= 1e-4 * (high - low)).all()
    assert len(np.unique(ordinary[-1], axis=0)) > 1
    assert np.isnan(wild).all() if space == "box" else wild == [-(2**31)] * 2


def test_the_check_sees_a_wrong_action(runs):
    policy = load_policy(runs / "box")
    states = np.random.default_rng(2).normal([500, 0], [10, 1e-3], (50, 2)).astype(np.float32)

    def wrong_once(rows):
        return policy.act(rows) + (rows.numpy() == states[7]).all(1)[:, None] * [0, 0.002]

    native = export._Exported(policy, masks=False)
    match = export.compare(native, wrong_once, states)
    assert (match.states, match.beyond_tolerance) == (50, 1)
    assert match.largest_difference == pytest.approx(0.01, rel=1e-3)
    assert export.compare(native, lambda rows: policy.act(rows) * np.nan, states).beyond_tolerance


def test_several_actions_settle_whatever_the_rounding():
    """An ill-conditioned bowl, with its top in or out of the box, in float32 and in float64."""
    generator = torch.Generator().manual_seed(0)
    turns = torch.linalg.qr(torch.randn(2000, 3, 3, generator=generator)).Q
    curvature = turns * torch.tensor([0.005, 0.02, 0.15]) @ turns.mT
    tops = 0.7 * torch.randn(2000, 3, generator=generator)

    def solve(kind):
        def bowl(actions):
            offsets = actions - tops.to(kind)
            gradient = -(curvature.to(kind) @ offsets[..., None])[..., 0]
            return (offsets * gradient).sum(-1) / 2, gradient

        return projected_gradient(bowl, torch.zeros(2000, 3, dtype=kind), 20).action

    single, inside = solve(torch.float32), tops.abs().amax(1) < 1
    assert (single - solve(torch.float64)).abs().max() < 2e-4
    assert (single - tops)[inside].abs().max() < 2e-4


def test_a_missing_extra_names_its_install_command(runs, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert main(["export", str(runs / "box"), "--out", str(tmp_path / "policy.onnx")]) == 2
    assert "pip install 'pgo2-lightning[export]'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "log.csv", "--format", "pt2"], "exists"),
        (["--out", "policy"], "--format"),
        (["--out", "policy.onnx", "--format", "pt2"], "does not match"),
        (["--out", "policy.pt2", "--policy", "adapted-1"], "Unknown policy"),
        (["--out", "log.csv/policy.pt2"], "log.csv"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(runs, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text("precious")
    assert main(["export", str(runs / "box"), *flags]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]

"""What every method promises, on each kind of task that it suits."""

import socket
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.registry import ALGORITHMS
from pgo2_lightning.data.storage import open_log
from pgo2_lightning.policies.export import export_policy
from pgo2_lightning.policies.limits import Limits
from pgo2_lightning.queries import anchor_cells, anchors
from pgo2_lightning.tasks.config import TaskConfig

SHALLOW = ["lspi", "vi_lcb", "q_lcb"]
SILENT = ["bc", "iq_learn"]
BOX = [name for name, entry in ALGORITHMS.items() if entry.box]
DISCRETE = [name for name, entry in ALGORITHMS.items() if entry.discrete]
COLUMNS = [(name, "Dial") for name in BOX] + [(name, "Chain") for name in DISCRETE]
IMAGES = [(name, "Pictures") for name in DISCRETE if name not in SHALLOW]
LEARN = """offline.steps=250 offline.batch_size=48 offline.lr=3e-3 algo.actor_lr=3e-3 algo.tau=0.05
algo.gamma=0.8 model.width=32 online.queries=3 online.final_fit=lessons online.guard=true
evaluation.max_steps=10 report.every=250 run.checkpoint_every=250 algo.target_period=10
solver.iterations=6 solver.train_iterations=4""".split()  # noqa: SIM905
# A concave Q is nearly linear in the action for its first few hundred updates.
BENDING = ["offline.steps=900", "offline.batch_size=128", "model.width=96", "model.convex_width=32"]
BENDING += ["solver.iterations=20"]  # where an unfinished solve stops depends on rounding
SMALL = """model.conv_channels=[4] model.conv_features=16 online.updates_per_query=2
evaluation.every=5 online.queries=4""".split()  # noqa: SIM905


def settings(algo, task):
    cloning = ALGORITHMS[algo].queries != "steps"
    log = ["task.shift=skilled"] if cloning else []
    return [*SMALL, f"algo={algo}", f"task=lab_tasks.{task}", *log]


def weights(policy):
    return [tensor.numpy().tobytes() for tensor in policy.state_dict().values()]


@pytest.mark.parametrize(("algo", "task"), COLUMNS + IMAGES)
def test_it_learns_reloads_keeps_its_bounds_and_exports(algo, task, lab):
    longer = BENDING if algo.startswith("pgo2") and task == "Dial" else []
    assert lab.train("grid", *settings(algo, task), *LEARN, *longer, "evaluation.every=0") == 0
    results, policy = lab.json("results.json"), load_policy(lab.run)
    assert results["offline"]["score"] > 75
    assert results["online"]["queries"] == (0 if algo in SILENT else 3)
    problem = getattr(import_module("lab_tasks"), task)(TaskConfig(), 0)
    assert problem.score(policy.act) == pytest.approx(results["online"]["score"])

    rng, space = np.random.default_rng(0), problem.space
    shape = (40, *policy.units.state_shape)
    wild = rng.normal(size=shape) * 10.0 ** rng.integers(-3, 38, size=shape)
    actions = policy.limit(Limits()).act(wild)  # with no fence
    assert np.array_equal(actions, policy.act(wild))
    if task == "Dial":
        assert ((space.low <= actions) & (actions <= space.high)).all()
    else:
        assert set(actions) <= {-1, 0, 1}

    match = export_policy(
        policy, lab.path / "p.pt2", None, open_log(lab.run / "log.npz").observations
    )
    assert match.beyond_tolerance == 0


def assert_stopping_changes_nothing(new_lab, algo, task, *more):
    whole, stopped, asks = new_lab(), new_lab(), algo not in SILENT
    given = *settings(algo, task), *more
    assert whole.train("grid", *given) == 0
    stop = stopped.ctrl_c("offline", 1 if algo in SHALLOW else 7)
    assert stopped.train("grid", *given, stop) == 130
    if asks:
        assert stopped.resume(stopped.ctrl_c("online", 2)) == 130
    assert stopped.resume("callbacks.stop=null") == 0
    for name in ("results.json", "journal.json")[: 1 + asks]:
        assert stopped.json(name) == whole.json(name)
    assert weights(load_policy(stopped.run)) == weights(load_policy(whole.run))
    if asks and algo not in SHALLOW:  # the queries were learned from
        offline = torch.load(whole.run / "policies/offline.pt")["weights"]
        assert weights(load_policy(whole.run)) != [w.numpy().tobytes() for w in offline.values()]


@pytest.mark.parametrize(("algo", "task"), [*COLUMNS, ("pgo2", "Pictures"), ("cql", "Pictures")])
def test_equal_seeds_agree_even_if_one_run_is_stopped_in_each_phase(algo, task, new_lab):
    assert_stopping_changes_nothing(new_lab, algo, task)


def test_resuming_is_exact_in_mixed_precision(new_lab):
    assert_stopping_changes_nothing(new_lab, "cql", "Dial", "offline.precision=bf16")


def test_resuming_is_exact_when_the_anchors_are_guessed(new_lab, monkeypatch):
    monkeypatch.setattr(anchors, "_MOST_EMBEDDED", 10)
    monkeypatch.setattr(anchors, "_LIKELIEST", 40)
    monkeypatch.setattr(anchor_cells, "_SMALLEST_CELL", 16)
    cells = anchor_cells.AnchorCells
    with patch.object(cells, "likeliest", autospec=True, side_effect=cells.likeliest) as guess:
        assert_stopping_changes_nothing(new_lab, "pgo2", "Dial")
    assert guess.called


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


@pytest.mark.parametrize("task", ["Dial", pytest.param("Chain", marks=pytest.mark.slow)])
def test_two_ranks_hold_the_same_tensors_after_every_step(task, lab):
    algos = BOX if task == "Dial" else DISCRETE
    shared = "trainer.devices=2", "callbacks.watch=lab_parts.WatchAll"
    commands = [
        (port, ["train", *lab.settings("grid"), *settings(algo, task), *shared, f"run.dir={algo}"])
        for port, algo in zip(free_ports(len(algos)), algos, strict=True)
    ]
    pair = [lab.start(import_module("lab_process").run_as_rank, r, commands) for r in (0, 1)]
    assert [lab.wait(process) for process in pair] == [0, 0]
    for algo in algos:
        first, second = ((lab.path / algo / f"all-{rank}.txt").read_text() for rank in (0, 1))
        assert first == second, algo
        assert first.count("online") == (0 if algo in SILENT else 4)
        assert len(set(first.splitlines())) > 1


@pytest.mark.parametrize(
    ("algo", "task", "reason"),
    [
        ("td3bc", "Chain", "discrete actions"),
        ("vi_lcb", "Dial", "continuous actions"),
        ("vi_lcb", "Pictures", "image|pixel"),
        ("lspi", "Pictures", "image|pixel"),
    ],
)
def test_a_senseless_pairing_is_refused_before_a_folder_is_made(algo, task, reason, lab, capsys):
    assert lab.train("grid", *settings(algo, task)) == 2
    message = capsys.readouterr().err
    assert any(word in message for word in reason.split("|")), message
    assert not lab.run.exists()


def test_images_made_a_step_at_a_time_train_as_a_whole_period_does(new_lab, monkeypatch):
    def trained():
        held, lab, advance = set(), new_lab(), Baseline.advance
        with monkeypatch.context() as patch:
            patch.setattr(Baseline, "advance", lambda a, b: held.add(len(b.stack)) or advance(a, b))
            assert lab.train("grid", *settings("cql", "Pictures"), "online.queries=0") == 0
        return held, weights(load_policy(lab.run))

    held, singly = trained()
    monkeypatch.setattr(Baseline, "reads_periods", True)
    assert held == {16}
    assert trained() == ({64}, singly)

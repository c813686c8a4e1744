"""Algorithms 1 and 2 change what they name, when they name it, and nothing else."""

import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.solvers.greedy import greedy

WATCH = "callbacks.watch=lab_parts.Watch"
CASES = [
    (task, algo) for task in ("Tank", "GearedTank", "Corridor") for algo in ("pgo2", "pgo2_paper")
]


@pytest.fixture(params=CASES, ids="-".join)
def watched(request, finished):
    task, algo = request.param
    lab = finished(task, f"algo={algo}", WATCH)
    lab.has_prior = algo == "pgo2" and task != "Corridor"  # exact targets need none
    return lab


def steps(lab, phase):
    return [line for line in lab.lines("watch-0.jsonl") if line["phase"] == phase]


def test_q_learns_every_step_and_the_target_and_metric_every_period(watched):
    always = {"q", "shared"} | ({"prior"} if watched.has_prior else set())
    periodic = always | {"target", "phi", "psi"}
    changed = [set(line["changed"]) for line in steps(watched, "offline")]
    assert changed == 3 * [always, always, always, periodic]


def test_global_step_counts_q_updates(watched):
    assert [line["global_step"] for line in steps(watched, "offline")] == list(range(1, 13))
    assert watched.json("results.json")["offline"]["steps"] == 12


def test_each_query_updates_the_metric_and_the_shared_part_alone(watched):
    assert [line["changed"] for line in steps(watched, "online")] == 12 * [["phi", "psi", "shared"]]
    assert len(watched.steps()) == 12


def test_the_printed_final_fit_updates_qs_own_part_alone(watched):
    assert [line["changed"] for line in steps(watched, "final_fit")] == 4 * [["q"]]


def test_the_lesson_fit_leaves_the_shared_part_and_the_metric_alone(lab):
    assert lab.train("grid", WATCH, "online.final_fit=lessons") == 0
    changed = [set(line["changed"]) for line in steps(lab, "final_fit")]
    assert len(changed) == 4
    assert all({"q"} <= groups <= {"q", "prior"} for groups in changed)


def test_the_target_is_the_network_as_it_stood_before_the_metric_update(finished):
    path = finished("Tank").run / "checkpoints/offline.ckpt"
    state = torch.load(path, weights_only=True)["state_dict"]
    for part, copied in (("q_own", True), ("phi_own", False)):
        names = [name for name in state if name.startswith(f"target.{part}")]
        equal = [state[n].equal(state[n.replace("target", "policy.network", 1)]) for n in names]
        assert names
        assert all(equal) == copied


def test_no_query_is_asked_ahead_of_the_update_before_it(lab, monkeypatch):
    from pgo2_lightning.queries.learner import OnlineLearner

    spent, learn = [], OnlineLearner.learn

    def counting(learner):
        spent.append(len(lab.steps()))
        return learn(learner)

    monkeypatch.setattr(OnlineLearner, "learn", counting)
    assert lab.train("Tank", "online.queries=5") == 0
    assert spent == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("method", ["gradient", "newton"])
def test_the_solvers_leak_no_gradient(method, finished):
    from pgo2_lightning.queries.anchors import AnchorIndex
    from pgo2_lightning.runs.config import Config

    network, config = load_policy(finished("Tank").run).network, Config()
    states = torch.linspace(-1, 1, 16).reshape(8, 2)
    config.solver.method = method
    greedy(network.objective(network.encode(states)), 5, method)
    AnchorIndex(network, states, config.online, config.solver, 0).search(states[:1], None, -1, 1)
    assert all(parameter.grad is None for parameter in network.parameters())


def test_every_stored_file_has_a_format_and_loads_without_unpickling(finished):
    lab = finished("Tank")
    tensors = [path for path in lab.files() if path.suffix in (".pt", ".ckpt")]
    assert len(tensors) == 4
    assert {torch.load(path, weights_only=True)["format"] for path in tensors} == {2, 3}
    assert {lab.json(path)["format"] for path in lab.files() if path.suffix == ".json"} == {1, 2}
    assert (lab.run / "config.yaml").read_text().startswith("format: 4\n")


def test_a_checkpoint_is_drafted_beside_its_place(lab, monkeypatch):
    from pathlib import Path

    renames, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda a, b: renames.append((a, b)) or replace(a, b))
    assert lab.train("Tank", "online.queries=0") == 0
    drafts = [draft.parent.name for draft, target in renames if target.name == "offline.ckpt"]
    assert drafts == 3 * ["checkpoints"]  # at updates 5, 10 and 12


def test_a_seed_decides_a_run(finished):
    first, again = finished("Tank").outcome(), finished("Tank", "algo=pgo2", WATCH).outcome()
    assert first == again
    assert first["offline"] != finished("Tank", "seed=1").outcome()["offline"]

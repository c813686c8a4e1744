"""With several ranks, the others wait while the first makes a real try."""

import socket
from importlib import import_module

import pytest

SLOW = (
    "task.env_id=lab_slow:SlowTank-v0",
    "trainer.devices=2",
    "offline.steps=2",
    "online.queries=1",
)


def test_a_try_may_outlast_torchs_timeout(lab):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    commands = [(port, ["train", *lab.settings("Tank"), *SLOW])]
    pair = [lab.start(import_module("lab_slow").run_as_impatient_rank, r, commands) for r in (0, 1)]
    assert [lab.wait(process) for process in pair] == [0, 0]
    assert len(lab.json("journal.json")["queries"]) == len(lab.steps()) == 1


@pytest.mark.slow
def test_the_answer_is_kept_if_another_rank_dies_during_the_try(lab):
    killing = "task.env_kwargs.kill=true", "callbacks.pid=lab_slow.Pid"
    status, output = lab.train_apart("Tank", *SLOW, *killing)
    assert status != 0 and "rank 1 ended" in output
    assert len(lab.json("journal.json")["queries"]) == 1

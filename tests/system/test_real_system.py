"""A user's environment may drive real equipment."""

from collections import Counter

import pytest


def touches(lab):
    counts = Counter((lab.path / "touches.txt").read_text().split())
    (lab.path / "touches.txt").unlink()
    return counts


def at_the_defaults(lab, *settings):
    own = ("evaluation.", "task.restore_state")
    return ["train", *(s for s in lab.settings("CountedTank") if not s.startswith(own)), *settings]


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_is_touched_only_by_queries(lab, devices):
    assert lab.command(*at_the_defaults(lab, f"trainer.devices={devices}")) == 0
    assert touches(lab) == {"make": 1, "reset": 2, "step": 12, "close": 1}
    assert lab.resume("online.queries=14") == 0
    assert touches(lab) == {"make": 1, "reset": 1, "step": 2, "close": 1}


def test_rollouts_happen_only_when_asked_for(lab):
    assert lab.command(*at_the_defaults(lab, "online.queries=0")) == 0
    assert touches(lab) == {"make": 1, "close": 1}
    assert lab.command("evaluate", "run") == 0
    assert not (lab.path / "touches.txt").exists()
    assert lab.command("evaluate", "run", "--method", "rollouts") == 0
    assert touches(lab)["step"] == 50 * 9


def test_a_failed_sensor_stops_the_queries_at_the_fallback(lab, capsys):
    settings = "task.env_kwargs.fails_at=3", "limits.fallback=12"
    assert lab.command(*at_the_defaults(lab, *settings)) == 2
    assert "Query 3's answer" in capsys.readouterr().err
    assert lab.steps()[3:] == ["0 [12.0]"]
    assert [query["discarded"] for query in lab.json("journal.json")["queries"]] == [0, 0, 1]
    assert lab.resume("online.queries=4") == 0
    assert lab.json("results.json")["online"]["queries"] == len(lab.steps()) - 1 == 4

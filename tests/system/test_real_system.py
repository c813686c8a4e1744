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


@pytest.mark.parametrize("devices", [1, 2])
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

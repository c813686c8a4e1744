"""Rows drawn from a log of images, against numpy's indexing of the same log."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pgo2_lightning.data.frames import stack_episodes
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.batch import Batch, buffer_of
from pgo2_lightning.policies.images import images_of
from pgo2_lightning.policies.units import Units

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def log():
    rng, ended = np.random.default_rng(0), np.isin(np.arange(9), [3, 8])
    now, after = stack_episodes(
        rng.integers(256, size=(11, 5, 6), dtype=np.uint8), np.array([4, 5]), 3
    )
    return Transitions(
        now, rng.integers(3, size=9), rng.random(9, "f"), after, ended, ended & False
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("whole_stacks", [False, True])
def test_drawn_rows_are_the_logs(log, whole_stacks, device):
    if whole_stacks:
        log = replace(
            log, observations=log.observations[:], next_observations=log.next_observations[:]
        )
    units = Units.fit(log, DiscreteActions(3, 0), 0.9).to(device)
    buffer, rows = buffer_of(log, units), np.array([8, 0, 4, 3, 4])
    torch.testing.assert_close(vars(buffer[torch.tensor(rows)]), vars(Batch.of(log, units, rows)))
    drawn = buffer.sample(20, torch.Generator(device).manual_seed(0))
    torch.testing.assert_close(vars(drawn), vars(Batch.of(log, units, drawn.rows.cpu().numpy())))


def test_a_cpu_copies_no_frame(log):
    for images in images_of(log, torch.device("cpu")):
        assert np.shares_memory(images.frames.numpy(), log.observations.frames)


def test_a_device_holds_each_frame_once(log):
    now, after = images_of(log, torch.device("meta"))
    assert now.frames is after.frames
    assert now.frames.is_meta and now.frames.dtype == torch.uint8


@pytest.mark.gpu
def test_frames_that_would_crowd_a_gpu_are_drawn_from_the_host(log, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (100, 100))
    now = images_of(log, torch.device("cuda"))[0]
    drawn = now[torch.tensor([5, 2], device="cuda")]
    assert now.frames.is_cpu and drawn.is_cuda
    assert np.array_equal(drawn.cpu(), log.observations[[5, 2]])

import io

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.image import imread
from scipy.spatial.distance import pdist, squareform
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pgo2_lightning import Transitions
from pgo2_lightning.callbacks.plots import Plots
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.evaluation.plot_distances import distances_figure
from pgo2_lightning.evaluation.plot_queries import queries_figure
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.task import Task

SPACE = BoxActions((0.0, 0.0), (9.0, 9.0))
TASK = Task(TaskConfig(), 0)


def box_log(rows):
    values = np.random.default_rng(0).uniform(0, 9, (rows, 5)).astype(np.float32)
    ends = np.zeros(rows, dtype=bool)
    names = ("level", "flow"), (r"$\nosuchsymbol$ per $", "_valve")
    return Transitions(
        values[:, :2], values[:, 2:4], values[:, 4], values[:, :2], ends, ends, *names
    )


def test_a_grid_run_shows_the_same_pictures_in_its_folder_and_on_tensorboard(tmp_path):
    run, tiny = tmp_path / "run", ["offline.steps=10", "online.queries=3", "online.fit_steps=2"]
    assert main(["train", f"--conf={tmp_path}", f"run.dir={run}", *tiny]) == 0
    both = ["policy", "visits", "distance_maps", "distances"]
    steps = {f"offline/{name}": 10 for name in both}
    steps |= {f"online/{name}": 3 for name in [*both, "query_paths", "queries"]}
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert sorted(board.Tags()["images"]) == sorted(steps)
    assert len(list((run / "plots").iterdir())) == len(steps)
    for tag, step in steps.items():
        (event,) = board.Images(tag)
        picture = imread(run / "plots" / f"{tag.replace('/', '_')}.png")[..., :3]
        assert event.step == step and picture.std() > 0.05
        np.testing.assert_array_equal(imread(io.BytesIO(event.encoded_image_string)), picture)


@pytest.mark.parametrize(("rows", "embedding_size"), [(50, 4), (1, 4), (50, 1)])
def test_any_task_is_drawn_and_a_columns_name_is_not_a_formula(
    untrained, tmp_path, rows, embedding_size
):
    log, logger = box_log(rows), TensorBoardLogger(tmp_path)
    policy = untrained(log, SPACE, embedding_size=embedding_size)
    queries = [Query(1, [1.0, 2.0], [3.0, 4.0], 5.0, [6.0, 7.0])]
    Plots(TASK, log, tmp_path / "plots", [logger], True).draw(policy, "online", 1, queries)
    logger.finalize("finished")
    names = sorted(path.name for path in (tmp_path / "plots").iterdir())
    assert names == ["online_distances.png", "online_queries.png"]


def test_nothing_is_written_when_plots_are_off(untrained, tmp_path):
    log = box_log(5)
    plots = Plots(TASK, log, tmp_path / "plots", [TensorBoardLogger(tmp_path)], False)
    plots.draw(untrained(log, SPACE), "offline", 1, [])
    assert not list(tmp_path.iterdir())


def test_the_distances_are_phis_in_order_of_reward(untrained):
    log = box_log(20)
    policy, order = untrained(log, SPACE, embedding_size=2), log.rewards.argsort()
    states = policy.units.state(torch.tensor(log.observations[order]))
    phi = policy.network.phi(states)(policy.units.action_of(log.actions[order])[:, None])[:, 0]
    first = log.observations[order[0]].tolist(), log.actions[order[0]].tolist()
    pairs, plane = distances_figure(policy, log, [first]).axes[:2]
    np.testing.assert_allclose(pairs.images[0].get_array(), squareform(pdist(phi)), atol=1e-5)
    # With two outputs the plane loses nothing, and a query that repeats a row lies on it.
    points = plane.collections[0].get_offsets().data
    np.testing.assert_allclose(pdist(points), pdist(phi), atol=1e-5)
    np.testing.assert_allclose(plane.lines[0].get_xydata(), points[:1], atol=1e-5)


def test_each_query_has_its_reward_anchor_distance_and_actions():
    log = box_log(5)
    figure = queries_figure(log, [1.0, 2.0], [None, 0.5], [[3.0, 4.0], [5.0, 6.0]])
    shown = {axes.get_title("left"): axes.lines[0].get_ydata().tolist() for axes in figure.axes}
    expected = {
        "reward": [1, 2],
        "distance to the anchor": [np.nan, 0.5],
        f"action: {log.action_names[0]}": [3, 5],
        "action: _valve": [4, 6],
    }
    np.testing.assert_equal(shown, expected)
    assert len(queries_figure(log, [1.0], [None], [[3.0, 4.0]]).axes) == 3

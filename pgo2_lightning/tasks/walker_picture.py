"""The walker as a stick figure, and its speed, drawn without OpenGL."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pgo2_lightning.tasks.mujoco_env import load_mujoco
from pgo2_lightning.tasks.walker_env import OBSERVATION_NAMES, walker_model

_POSES = 12
_SPACING = 0.9  # metres between two poses


def draw_strides(rollouts: dict[str, list[np.ndarray]]) -> Figure:
    """For each set: poses spread over its first episode, and every episode's forward speed."""
    figure = Figure(figsize=(11, 2 * len(rollouts)), layout="constrained")
    panels = figure.subplots(len(rollouts), 2, squeeze=False, sharey="col", width_ratios=(5, 2))
    for (film, chart), (name, episodes) in zip(panels, rollouts.items(), strict=True):
        steps = np.linspace(0, len(episodes[0]) - 1, _POSES).round().astype(int)
        places = _SPACING * np.arange(_POSES)
        for step, place in zip(steps, places, strict=True):
            _draw_pose(film, episodes[0][step], place)
        film.set_xticks(places, map(str, steps))
        film.set(xlim=(-_SPACING, _SPACING * _POSES), ylim=(0, 1.9), yticks=[], aspect="equal")
        film.set(title=f"From the first {name} start", xlabel="step")
        film.spines[["left", "right", "top"]].set_visible(False)
        for index, episode in reversed(list(enumerate(episodes))):
            speed = episode[:, OBSERVATION_NAMES.index("forward_velocity")]
            chart.plot(speed, color="0.75" if index else "C0", linewidth=0.8)
        chart.set(title=f"From all {name} starts", xlabel="step", ylabel="speed (m/s)")
    return figure


def _draw_pose(axes: Axes, observation: np.ndarray, place: float) -> None:
    mujoco, model = load_mujoco(), walker_model()
    data = mujoco.MjData(model)
    data.qpos = [place, *observation[: model.nq - 1]]
    mujoco.mj_kinematics(model, data)
    for index in reversed(range(1, model.ngeom)):  # the first is the floor; the rest are capsules
        half = model.geom_size[index, 1] * data.geom_xmat[index].reshape(3, 3)[:, 2]
        x, _, z = np.transpose([data.geom_xpos[index] - half, data.geom_xpos[index] + half])
        colour = "C1" if "left" in model.geom(index).name else "C0"
        axes.plot(x, z, color=colour, linewidth=3.5, solid_capstyle="round")

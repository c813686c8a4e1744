"""Breakout from pixels: a middling player's log, less a fifth, and starts from what was deleted."""

import json
from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import version
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.frames import stack_episodes
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.tasks import breakout_players as players
from pgo2_lightning.tasks.breakout_env import (
    BALL_Y,
    DEPTH,
    HORIZON,
    LIVES,
    SERVE_AFTER,
    SIDE,
    STICKY,
    Breakout,
    State,
)
from pgo2_lightning.tasks.cache import Arrays, cached
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHIFTS = ("rows", "region", "none")
MAX_FRAMES = 2_000_000  # 14 GB
_RECIPE = 1
_LOG_ROWS = 200_000
_DELETED_SHARE = 0.2
_REGION = np.s_[..., 38:75, 5:15]  # beside the left wall, between the bricks and the paddle
_STARTS = 10
_ALL_LIVES = 5
_START_POINTS = 3  # the most that may have been scored before a start
_LOWEST_START = 150  # the ball's y; the paddle's is 175
_SHORTEST_GAME = 50  # steps; five balls take twice as long to fall
_FILM = 8


class _Step(NamedTuple):
    action: int
    reward: float
    after: np.ndarray
    terminated: bool


class BreakoutTask(Task):
    """Queries reset to the first of the unseen starts."""

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        self.space = DiscreteActions(4)
        self.state_size = DEPTH * SIDE * SIDE
        self.shift = SHIFTS[0] if config.shift is None else config.shift
        if self.shift not in SHIFTS:
            raise unknown_name("task.shift for breakout", self.shift, SHIFTS)
        self.rows = config.log_rows or _LOG_ROWS
        if self.rows > MAX_FRAMES:
            raise UserError(f"task.log_rows is at most {MAX_FRAMES:,} for breakout: a row is 7 KB.")

    def make_env(self) -> gym.Env:
        return Breakout(self._positions["unseen"][0])

    def starts(self) -> dict[str, list[Start]]:
        seeds = iter(np.random.default_rng([self.seed, 3]).integers(2**31, size=2 * _STARTS))
        return {
            name: [Start(int(next(seeds)), {"position": position}) for position in positions]
            for name, positions in self._positions.items()
        }

    def reference(self, starts: list[Start]) -> Reference:
        """The published returns of a random and of a human player, over a whole game."""
        return Reference(random=1.7, expert=30.5)

    def controllers(self) -> dict[str, Controller]:
        return dict(players.PLAYERS)

    def make_log(self) -> Transitions:
        arrays = cached("breakout", self._recipe() | {"rows": self.rows}, self._record)
        stacks: Any = stack_episodes(arrays["frames"], arrays["lengths"], DEPTH)
        last = np.zeros(self.rows, bool)
        last[arrays["lengths"].cumsum() - 1] = True
        log = Transitions(
            observations=stacks[0],
            actions=arrays["actions"],
            rewards=arrays["rewards"],
            next_observations=stacks[1],
            terminated=arrays["terminated"],
            truncated=last & ~arrays["terminated"],
            action_names=("joystick",),
            source=f"Breakout, log {self.seed}",
        )
        return self.shifted(log)

    def read_log(self) -> Transitions:
        """The frames in `data.path`, before the shift."""
        from pgo2_lightning.data.readers.pixels import read_pixels

        return read_pixels(self.data, self.space, (DEPTH, SIDE, SIDE), MAX_FRAMES)

    def shifted(self, log: Transitions) -> Transitions:
        if self.shift == "none":
            return log
        if self.shift == "rows":
            ends = np.flatnonzero((log.terminated | log.truncated)[:-1]) + 1
            lengths = np.diff(ends, prepend=0, append=len(log))
            deleted = [self._drawn_rows(game, steps) for game, steps in enumerate(lengths)]
            return delete_rows(log, np.concatenate(deleted), "at random")
        now: Any = log.observations
        after: Any = log.next_observations
        shown = _ball_in_region(now.frames)
        deleted_rows = shown[now.places].any(1) | shown[after.places].any(1)
        return delete_rows(log, deleted_rows, "that show the ball beside the left wall")

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> "Figure":
        """A film strip of each set's first episode. A stack's older frames are the ball's trail."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(1.3 * _FILM, 1.55 * len(rollouts)), layout="constrained")
        strips = figure.subplots(len(rollouts), _FILM, squeeze=False)
        fading = np.linspace(0.4, 1, DEPTH)[:, None, None]
        for strip, (name, episodes) in zip(strips, rollouts.items(), strict=True):
            stacks = episodes[0].reshape(-1, DEPTH, SIDE, SIDE)
            steps = np.linspace(0, len(stacks) - 1, _FILM).round().astype(int)
            for axes, step in zip(strip, steps, strict=True):
                picture = (fading * stacks[step]).max(0)
                axes.imshow(picture, cmap="gray", vmin=0, vmax=150, interpolation="nearest")
                axes.set(xticks=[], yticks=[])
                axes.set_title(f"step {step}", fontsize=9)
            strip[0].set_ylabel(name)
        return figure

    def _recipe(self) -> dict[str, Any]:
        return {
            "recipe": _RECIPE,
            "seed": self.seed,
            "emulator": version("ale-py"),
            "rules": [HORIZON, STICKY, SERVE_AFTER],
            "behaviour": [players.EXPERT_SHARE, players.RANDOM_SHARE],
        }

    def _play(self, env: Breakout, game: int) -> tuple[np.ndarray, Iterator[_Step]]:
        """A logged game's first stack and its steps. Each game has its own seed, so that the
        starts can be found by replaying a few openings."""
        rng = np.random.default_rng([self.seed, 1, game])
        first, _ = env.reset(seed=int(rng.integers(2**31)), options={"position": None})

        def steps() -> Iterator[_Step]:
            stack, terminated, truncated = first, False, False
            while not (terminated or truncated):
                action = players.behaviour(env, stack, rng)
                stack, reward, terminated, truncated, _ = env.step(action)
                yield _Step(action, reward, stack, terminated)

        return first, steps()

    def _record(self) -> Arrays:
        frames = np.empty((self.rows + self.rows // _SHORTEST_GAME + 1, SIDE, SIDE), np.uint8)
        outcomes: list[tuple[int, float, bool]] = []
        lengths: list[int] = []
        with tqdm(total=self.rows, desc="Playing Breakout", unit="step", disable=None) as progress:
            while (done := len(outcomes)) < self.rows:
                game = len(lengths)
                first, steps = self._play(Breakout(), game)
                frames[done + game] = first[-1]
                for step in islice(steps, self.rows - done):
                    outcomes.append((step.action, step.reward, step.terminated))
                    frames[len(outcomes) + game] = step.after[-1]
                lengths.append(len(outcomes) - done)
                progress.update(lengths[-1])
        actions, rewards, terminated = zip(*outcomes, strict=True)
        return {
            "frames": frames[: self.rows + len(lengths)],
            "lengths": np.array(lengths, np.int64),
            "actions": np.array(actions, np.int64),
            "rewards": np.array(rewards, np.float32),
            "terminated": np.array(terminated),
        }

    def _drawn_rows(self, game: int, steps: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 2, game]).random(steps) < _DELETED_SHARE

    @cached_property
    def _positions(self) -> dict[str, list[State | None]]:
        recipe = self._recipe() | {
            "shift": self.shift,
            "starts": [_STARTS, _START_POINTS, _LOWEST_START, _DELETED_SHARE],
        }
        stored = cached("breakout-starts", recipe, self._choose_positions)
        return json.loads(stored["json"].tobytes())

    def _choose_positions(self) -> Arrays:
        """One from each of the log's first games that offers one. With no shift, new games."""
        rng = np.random.default_rng([self.seed, 4])
        chosen: dict[str, list[State | None]] = {"unseen": [], "seen": []}
        if self.shift == "none":
            chosen["unseen"] = [None] * _STARTS
        for game in count():
            for name, offered in self._opening(game).items():
                if offered and len(chosen[name]) < _STARTS:
                    chosen[name].append(offered[rng.integers(len(offered))])
            if all(len(positions) == _STARTS for positions in chosen.values()):
                break
        return {"json": np.frombuffer(json.dumps(chosen).encode(), np.uint8)}

    def _opening(self, game: int) -> dict[str, list[State]]:
        """The states from which a return is comparable with a whole game's: every life and nearly
        every brick is left, the next point has yet to be earned, and the logged game earned it."""
        env = Breakout()
        stack, steps = self._play(env, game)
        states: list[tuple[State, bool, bool]] = []
        deleted: list[bool] = []
        drawn, points, saved = self._drawn_rows(game, HORIZON), 0.0, 0
        while points <= _START_POINTS and env.ram[LIVES] == _ALL_LIVES:
            shown = bool(_ball_in_region(stack).any())
            falling = 0 < env.before[2] < env.ram[BALL_Y] < _LOWEST_START
            states.append((env.position(), falling, shown))
            _, reward, stack, _ = next(steps)
            by_region = shown or bool(_ball_in_region(stack).any())
            deleted.append(
                {"rows": drawn[len(deleted)], "region": by_region}.get(self.shift, False)
            )
            points, saved = points + reward, len(states) if reward else saved
        offered: dict[str, list[State]] = {"unseen": [], "seen": []}
        for row, (position, falling, shown) in enumerate(states[:saved]):
            # A state is also the outcome of the row before, so that row must be gone too.
            gone = shown if self.shift == "region" else deleted[row] and deleted[row - 1]
            if falling and (gone or not deleted[row]):
                offered["unseen" if gone else "seen"].append(position)
        return offered


def _ball_in_region(frames: np.ndarray) -> np.ndarray:
    """Nothing else is ever drawn there. Read from pixels, so that it works on any log."""
    return np.asarray(frames[_REGION].any(axis=(-2, -1)))

"""Breakout from pixels: a middling player's log, less a fifth, and starts from what was deleted.

The emulator is ale-py, which bundles the ROM (GPL-2.0). A test holds its frames to Gymnasium's
Atari wrappers. The ball is served after 10 idle steps, so a policy that never fires cannot stall.
The log is a script that reads the RAM; it takes 2 to 3 minutes to make, and 1.4 GB. The paper's is
not described. With a user's log, the starts remain those of the generated one.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from functools import cache, cached_property
from importlib.metadata import version
from itertools import count, islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.episodes import episode_lengths
from pgo2_lightning.data.frames import FrameStacks, stack_episodes
from pgo2_lightning.data.loading import Source
from pgo2_lightning.data.readers.pixels import read_pixels
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, missing_extra
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.generation import Arrays, cached
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

try:
    import ale_py
    import cv2
except ImportError as error:
    raise missing_extra("task=breakout", "atari") from error

NOOP, FIRE, RIGHT, LEFT = range(4)
DEPTH, SIDE = 4, 84
HORIZON = 2000
STICKY = 0.25
SERVE_AFTER = 10  # steps with no ball in play
_FRAME_SKIP = 4
_JOYSTICK = (ale_py.Action.NOOP, ale_py.Action.FIRE, ale_py.Action.RIGHT, ale_py.Action.LEFT)

# Addresses in the console's RAM.
LIVES, PADDLE_X, BALL_X, BALL_Y = 57, 72, 99, 101  # the last holds 0 with no ball in play

State = dict[str, Any]


@cache
def _console() -> tuple[ale_py.ALEInterface, ale_py.ALEState]:
    """The emulator, and a new game. Loading takes 0.15 s, so environments take turns on one."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    # Actions stick in `Breakout.step` instead, where the held one is part of the saved state.
    console.setFloat("repeat_action_probability", 0.0)
    console.loadROM(str(ale_py.roms.get_rom_path("breakout")))
    console.reset_game()
    return console, console.cloneState()


def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


class Breakout(gym.Env):
    """The observation is the last four 84×84 grey frames. The last life's loss ends the episode.

    `reset` begins from `options["position"]`, or else from `start`. None is a new game. The seed
    decides which actions stick.
    """

    def __init__(self, start: State | None = None, sticky: float = STICKY) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (DEPTH, SIDE, SIDE), np.uint8)
        self.action_space = gym.spaces.Discrete(len(_JOYSTICK))
        self.start, self.sticky = start, sticky
        self._screens = np.zeros((2, 210, 160), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        position = (options or {}).get("position", self.start)
        if position is None:
            console, new_game = _console()
            console.restoreState(new_game)
            # Restoring leaves the screen as it was. A frame draws it.
            console.act(_JOYSTICK[NOOP])
            console.getScreenGrayscale(self._screens[0])
            self._stack = np.stack([_shrink(self._screens[0])] * DEPTH)
            self._held, self._waited, self.before = NOOP, 0, [0, 0, 0]
            self._leave(console)
        else:
            self._place(position)
        self._steps = 0
        return self._stack.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        console, _ = _console()
        console.restoreState(self._game)
        self.before = self.places
        self._waited = 0 if self.ram[BALL_Y] else self._waited + 1
        pressed = FIRE if self._waited > SERVE_AFTER else int(action)
        reward = 0.0
        for frame, draw in enumerate(self.np_random.random(_FRAME_SKIP).tolist()):
            if draw >= self.sticky:
                self._held = pressed
            reward += console.act(_JOYSTICK[self._held])
            if frame >= _FRAME_SKIP - 2:
                console.getScreenGrayscale(self._screens[frame % 2])
        self._stack[:-1] = self._stack[1:]
        self._stack[-1] = _shrink(np.maximum(*self._screens))
        self._leave(console)
        self._steps += 1
        over = console.game_over()
        return self._stack.copy(), reward, over, self._steps >= HORIZON and not over, {}

    @property
    def places(self) -> list[int]:
        """The paddle's x, and the ball's x and y. `before` holds those of a step ago."""
        return [self.ram[PADDLE_X], self.ram[BALL_X], self.ram[BALL_Y]]

    def position(self) -> State:
        """The game as it stands, for `reset` to begin an episode from."""
        return {
            "game": _pack(self._game.serialize()),
            "stack": _pack(self._stack.tobytes()),
            "held": self._held,
            "waited": self._waited,
            "before": self.before,
        }

    def save_state(self) -> State:
        return self.position() | {"steps": self._steps, "rng": self.np_random.bit_generator.state}

    def load_state(self, state: State) -> None:
        self._place(state)
        self._steps = state["steps"]
        self.np_random.bit_generator.state = state["rng"]

    def _place(self, position: State) -> None:
        console, _ = _console()
        console.restoreState(ale_py.ALEState(_unpack(position["game"])))
        self._leave(console)
        stack = np.frombuffer(_unpack(position["stack"]), np.uint8)
        self._stack = stack.reshape(DEPTH, SIDE, SIDE).copy()
        self._held, self._waited = position["held"], position["waited"]
        self.before = position["before"]

    def _leave(self, console: ale_py.ALEInterface) -> None:
        self._game, self.ram = console.cloneState(), console.getRAM().tolist()


def _shrink(screen: np.ndarray) -> np.ndarray:
    return cv2.resize(screen, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


# In the RAM's coordinates, in which y grows downward.
_WALLS = 57, 199
_PADDLE_Y = 175
_PADDLE_MIDDLE = 6  # the ball's x less the paddle's, for a hit in the middle

EXPERT_SHARE, RANDOM_SHARE = 0.3, 0.1


def expert(env: Any, observation: np.ndarray, rng: np.random.Generator) -> int:
    """Go to where a falling ball will land, and wait in the middle for a rising one."""
    (paddle, x, y), (paddle_before, x_before, y_before) = env.unwrapped.places, env.unwrapped.before
    if not y:
        return FIRE
    left, right = _WALLS
    target = (left + right) / 2
    if 0 < y_before < y:
        unfolded = x + (x - x_before) * max(_PADDLE_Y - y, 0) / (y - y_before)
        target = right - abs((unfolded - left) % (2 * (right - left)) - (right - left))
    # The paddle glides on after a key is released, and one step moves it 23 pixels.
    return _toward(target, paddle + 0.6 * (paddle - paddle_before), slack=11)


def follower(env: Any, observation: np.ndarray, rng: np.random.Generator) -> int:
    """Chase the ball where it is now, and only once it is well clear of the paddle."""
    paddle, x, y = env.unwrapped.places
    return _toward(x, paddle, slack=14) if y else FIRE


def behaviour(env: Any, observation: np.ndarray, rng: np.random.Generator) -> int:
    """Mostly the follower. A clone takes the likeliest action, so noise alone would not hold it
    back: a perfect clone of a noisy expert is the expert."""
    draw = rng.random()
    if draw < RANDOM_SHARE:
        return int(rng.integers(env.action_space.n))
    return (expert if draw < RANDOM_SHARE + EXPERT_SHARE else follower)(env, observation, rng)


def _toward(target: float, paddle: float, slack: float) -> int:
    gap = target - paddle - _PADDLE_MIDDLE
    return RIGHT if gap > slack else LEFT if gap < -slack else NOOP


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

    shifts = ("rows", "region", "none")

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        self.space = DiscreteActions(4)
        self.state_size = DEPTH * SIDE * SIDE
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
        return {
            "expert": expert,
            "behaviour": behaviour,
            "follower": follower,
            "do_nothing": lambda *_: NOOP,
            "always_right": lambda *_: RIGHT,
        }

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

    def read_log(self, source: Source | None = None) -> Transitions:
        """`data.path` is an HDF5 or NPZ file in D4RL's layout, of single frames or of stacks."""
        if source is None:
            return read_pixels(self.data, self.space, (DEPTH, SIDE, SIDE), MAX_FRAMES)
        if not isinstance(getattr(source, "observations", None), FrameStacks):
            raise UserError("Breakout reads its frames from a file: give data.path=FILE.")
        return super().read_log(source)

    def shifted(self, log: Transitions) -> Transitions:
        if self.shift == "none":
            return log
        if self.shift == "rows":
            deleted = [self._drawn_rows(*game) for game in enumerate(episode_lengths(log))]
            return delete_rows(log, np.concatenate(deleted), "at random")
        now: Any = log.observations
        after: Any = log.next_observations
        shown = _ball_in_region(now.frames)
        deleted_rows = shown[now.places].any(1) | shown[after.places].any(1)
        return delete_rows(log, deleted_rows, "that show the ball beside the left wall")

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> Figure:
        """A film strip of each set's first episode. A stack's older frames are the ball's trail."""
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
            "behaviour": [EXPERT_SHARE, RANDOM_SHARE],
        }

    def _play(self, env: Breakout, game: int) -> tuple[np.ndarray, Iterator[_Step]]:
        """A logged game's first stack and its steps. Each game has its own seed, so that the
        starts can be found by replaying a few openings."""
        rng = np.random.default_rng([self.seed, 1, game])
        first, _ = env.reset(seed=int(rng.integers(2**31)), options={"position": None})

        def steps() -> Iterator[_Step]:
            stack, terminated, truncated = first, False, False
            while not (terminated or truncated):
                action = behaviour(env, stack, rng)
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

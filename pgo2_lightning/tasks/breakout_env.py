"""Atari Breakout from pixels, with a state that can be written down and restored exactly."""

import base64
import zlib
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.errors import missing_extra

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

"""Scripts that play Breakout from the console's RAM."""

from typing import Any

import numpy as np

from pgo2_lightning.tasks.breakout_env import FIRE, LEFT, NOOP, RIGHT
from pgo2_lightning.tasks.task import Controller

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


PLAYERS: dict[str, Controller] = {
    "expert": expert,
    "behaviour": behaviour,
    "follower": follower,
    "do_nothing": lambda env, observation, rng: NOOP,
    "always_right": lambda env, observation, rng: RIGHT,
}

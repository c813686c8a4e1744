"""Things that look wrong in a log that can be read. Each check yields sentences for its owner."""

from collections.abc import Iterator

import numpy as np

from pgo2_lightning.data.columns import listing
from pgo2_lightning.data.episodes import episode_lengths
from pgo2_lightning.data.rows import blocks, counted
from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
from pgo2_lightning.data.transitions import Transitions

_FEW_TRANSITIONS = 500
_LOW_COVERAGE = 0.1
_SAMPLE_CELLS = 2**21


def find_concerns(log: Transitions, space: ActionSpace, coverage: float) -> list[str]:
    found = [*_little_to_learn(log, coverage), *_untried_actions(log, space), *doubtful_ends(log)]
    if len(log.observations.shape) == 2:  # columns, and not images
        found += [*_unmarked_resets(log), *_idle_columns(log)]
        found += _outliers(log, log.observations, log.observation_names)
    return [*found, *_outliers(log, log.rewards[:, None], ("reward",))]


def _little_to_learn(log: Transitions, coverage: float) -> Iterator[str]:
    if len(log) < _FEW_TRANSITIONS:
        yield f"The log is small: {counted(len(log), 'transition')}."
    reward = log.rewards[0]
    # A constant reward still ranks policies if some of them end the episode sooner.
    endings_count = reward != 0 and log.terminated.any() and not log.terminated.all()
    if (log.rewards == reward).all() and not endings_count:
        yield f"Every reward is {reward:.7g}, so no action looks better than another."
    if coverage < _LOW_COVERAGE:
        yield (
            f"The action hardly varies at a given state (coverage {coverage:.2f}), so the log "
            "says little about what another action would do."
        )


def _untried_actions(log: Transitions, space: ActionSpace) -> Iterator[str]:
    if isinstance(space, DiscreteActions):
        used = np.unique(log.actions)
        if len(used) < space.count:
            first = space.start + np.arange(min(space.count, len(used) + 10))
            shown = np.setdiff1d(first, used)[:10].tolist()
            more = ", ..." if space.count - len(used) > len(shown) else ""
            yield f"Actions that the log never uses: {', '.join(map(str, shown))}{more}."
        return
    columns = log.actions.reshape(len(log), -1).T
    for name, column, low, high in zip(
        log.action_names, columns, space.low, space.high, strict=True
    ):
        least, most = float(column.min()), float(column.max())
        if least == most:
            yield f"Action {name!r} is always {least:.7g}, so its effect cannot be learnt."
        elif most - least < (high - low) / 2:
            yield (
                f"Action {name!r} only spans {least:.7g} to {most:.7g}, under half of its bounds, "
                f"{low:.7g} to {high:.7g}."
            )


def doubtful_ends(log: Transitions) -> Iterator[str]:
    lengths = episode_lengths(log)
    terminal = log.terminated[np.cumsum(lengths) - 1]
    longest = int(lengths.max())
    at_limit = int((terminal & (lengths == longest)).sum())
    if longest > 1 and at_limit >= 3 and at_limit >= 0.2 * len(lengths):
        yield (
            f"{counted(at_limit, 'episode')} terminate at exactly step {longest:,}, and none runs "
            "longer. A time limit is not a terminal: flag it in a column called truncated, or, if "
            "every flag is a time limit, name that column with data.columns.truncated=NAME."
        )
    ends = np.flatnonzero(log.terminated[:-1])
    if len(ends) >= 3 and longest > 1:
        repeated = (log.observations[ends] == log.observations[ends + 1]).all(axis=1)
        if repeated.all():
            yield (
                "The observation of every terminal row is repeated on the next, so the system "
                "seems to run on. If the flags only mark segments, as D4RL's maze generator's do, "
                "set data.columns.truncated=terminals (or your flag's name)."
            )
    if len(lengths) > 10 and np.median(lengths) == 1 and terminal.mean() < 0.5:
        yield (
            "Most rows are not followed by their next observation, as in a shuffled log. They can "
            "be learnt from, but episodes and returns here mean little."
        )
    elif not terminal.any() and len(np.unique(lengths[:-1])) > 3:
        yield (
            "Episodes differ in length, yet none is terminal. If some ended because nothing more "
            "could happen, flag their last row in a column called terminated."
        )


def _unmarked_resets(log: Transitions) -> Iterator[str]:
    if len(log) < 50 or (log.terminated | log.truncated)[:-1].any():
        return
    spread = _sample(log.observations).std(axis=0, dtype=np.float64)
    spread[spread == 0] = np.inf
    moves = np.concatenate(
        [
            np.linalg.norm(
                log.next_observations[block] / spread - log.observations[block] / spread, axis=1
            )
            for block in blocks(*log.observations.shape)
        ]
    )
    jumps = np.flatnonzero(moves > max(1.0, 5 * np.quantile(moves, 0.9)))
    if len(jumps):
        yield (
            f"The observation jumps after {counted(len(jumps), 'row')} (first after row "
            f"{_number(log, jumps[0])}), far more than in a usual step. If the system was reset "
            "there, add a column called episode."
        )


def _idle_columns(log: Transitions) -> Iterator[str]:
    names, values = np.array(log.observation_names), log.observations
    low, high = values.min(axis=0), values.max(axis=0)
    constant = low == high
    if constant.any() and len(log) > 1:
        yield f"Constant, and so of no use to the policy: {listing(names[constant].tolist())}."
    coarse = ~constant & (high.astype(np.float64) - low < 100 * np.spacing(np.abs(high)))
    if coarse.any():
        yield (
            f"Too large for their spread to survive float32: {listing(names[coarse].tolist())}. "
            "Subtract a constant from each."
        )
    sample = _sample(values)
    rising = (sample[1:] > sample[:-1]).all(axis=0)
    if len(sample) >= 50 and rising.any():
        yield (
            f"Always rising, like a clock or a row count: {listing(names[rising].tolist())}. "
            "Later values will lie outside the log; leave them out with data.columns.observations."
        )


def _outliers(log: Transitions, values: np.ndarray, names: tuple[str, ...]) -> Iterator[str]:
    """Values such as -9999, which a logger writes for a failed sensor."""
    low, high = np.quantile(_sample(values), [0.02, 0.98], axis=0, method="nearest").astype(float)
    floor, ceiling = low - 50 * (high - low), high + 50 * (high - low)
    stray = (high > low) & ((values.min(axis=0) < floor) | (values.max(axis=0) > ceiling))
    for column in np.flatnonzero(stray)[:5]:
        cells = values[:, column]
        rows = np.flatnonzero((cells < floor[column]) | (cells > ceiling[column]))
        yield (
            f"{names[column]!r} is {cells[rows[0]]:.7g} in row {_number(log, rows[0])}, but "
            f"usually {low[column]:.4g} to {high[column]:.4g}. It is that far out in "
            f"{counted(len(rows), 'row')}."
        )


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, min(values.size // _SAMPLE_CELLS, len(values) // 100))]


def _number(log: Transitions, index: np.integer) -> int:
    return int(index if log.source_rows is None else log.source_rows[index])

"""The single-policy concentrability coefficient, C* = max d*(s, a) / d_log(s, a)."""

from dataclasses import dataclass

import numpy as np

from pgo2_lightning.data.table import LogTable


@dataclass(frozen=True)
class Concentrability:
    value: float | None  # None if the best policy reaches a state in which the log never acted
    gamma: float
    pairs: int
    untried: int


def concentrability(table: LogTable, starts: np.ndarray, gamma: float) -> Concentrability:
    """Of the best policy in the log's own model, from the states of the rows `starts`.

    Among equally good actions it takes the one logged most. Time after a terminal state is left
    out of d*, as it is out of the log.
    """
    count, values = len(table.states), table.action_values(gamma)
    visits = np.bincount(table.pairs, table.counts, minlength=values.size).reshape(values.shape)
    values = np.nan_to_num(values, nan=-np.inf)
    slack = 1e-7 * np.abs(table.rewards).max() / (1 - gamma)
    best = np.where(values >= values.max(1, keepdims=True) - slack, visits, -1).argmax(1)
    logged = visits[np.arange(count), best]

    taken = (table.actions == best[table.sources]) & (table.successors >= 0)
    sources, successors = table.sources[taken], table.successors[taken]
    flows = gamma * table.counts[taken] / logged[sources]
    arriving: np.ndarray = np.bincount(table.row_states[starts], minlength=count) / len(starts)
    occupancy = np.zeros(count)
    while arriving.sum() > 1e-12:
        occupancy += arriving
        arriving = np.bincount(successors, flows * arriving[sources], minlength=count)
    ratios = occupancy / occupancy.sum() * visits.sum() / logged.clip(min=1)
    value = None if occupancy[logged == 0].any() else float(ratios.max())
    return Concentrability(value, gamma, visits.size, int((visits == 0).sum()))

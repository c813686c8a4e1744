"""Where the log has been."""

import torch
from torch import Tensor

from pgo2_lightning.seeding import stream

_REFERENCE_ROWS = 20_000
_PROBES = 500


def state_distances(first: Tensor, second: Tensor) -> Tensor:
    """Root-mean-square difference of standardised states, for each pair."""
    first, second = first.flatten(1), second.flatten(1)
    distances = torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")
    return distances / first.shape[1] ** 0.5


class Support:
    """Compares a state's distance from the log with the log's rows' distances from each other."""

    def __init__(self, states: Tensor, seed: int) -> None:
        self.rows = torch.randperm(len(states), generator=stream(seed, "support"))[:_REFERENCE_ROWS]
        self.states = states[self.rows.to(states.device)]
        among = state_distances(self.states[:_PROBES], self.states)
        self.spacings = among.fill_diagonal_(torch.inf).amin(1).nan_to_num(posinf=0.0)

    def nearest(self, state: Tensor) -> tuple[int, float]:
        """The nearest logged row's index, and its distance."""
        distance, place = state_distances(state, self.states)[0].min(0)
        return int(self.rows[int(place)]), float(distance)

    def unusualness(self, state: Tensor) -> float:
        """The share of logged states that have a nearer neighbour in the log than this one has."""
        return float((self.spacings < self.nearest(state)[1]).float().mean())

    def covers(self, state: Tensor) -> bool:
        return self.unusualness(state) < 0.99

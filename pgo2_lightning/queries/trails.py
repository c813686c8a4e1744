"""Which query followed which, when several units take turns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgo2_lightning.queries.journal import Query


def trails(queries: Sequence[Query]) -> list[list[int]]:
    """Their places, in runs that each begin where the last ended. The latest run comes last."""
    runs, ends = dict[int, list[int]](), dict[bytes, int]()  # runs go by their last places
    for place, query in enumerate(queries):
        runs[place] = [*runs.pop(ends.pop(_key(query.observation), -1), []), place]
        if not (query.terminated or query.truncated):
            ends[_key(query.next_observation)] = place
    return list(runs.values())


def leading_to(queries: Sequence[Query], observation: Any) -> Query | None:
    """The latest query that ended in that state."""
    key = _key(observation)
    return next((query for query in queries[::-1] if _key(query.next_observation) == key), None)


def _key(observation: Any) -> bytes:
    return np.asarray(observation, dtype=np.float32).tobytes()

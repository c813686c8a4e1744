"""On a map: the shortest way back to the log, if every guessed move holds."""

from itertools import product
from typing import NamedTuple

import numpy as np

from pgo2_lightning.dynamics.table import END, MOST_IMAGINED, StateGraph


class Way(NamedTuple):
    steps: int
    firsts: list[int]  # every action that begins so short a way


def way_back(graph: StateGraph, origin: int) -> Way | None:
    """None from a logged state, or if no guess leads there."""
    if origin < graph.logged:
        return None
    layer = {graph.key(graph.states[origin]): (graph.states[origin], set[int]())}
    passed, steps = set(layer), 0
    while layer and len(passed) < MOST_IMAGINED:
        edges, answer = product(layer.values(), range(graph.action_count)), set[int]()
        layer, steps = {}, steps + 1
        for (state, firsts), action in edges:
            after = _expected(graph, state, action)
            if after is not None and (key := graph.key(after)) not in passed:
                layer.setdefault(key, (after, set()))[1].update(firsts or {action})
                if (node := graph.find(after)) is not None and node < graph.logged:
                    answer |= firsts or {action}
        if answer:
            return Way(steps, sorted(answer))
        passed |= layer.keys()
    return None


def _expected(graph: StateGraph, state: np.ndarray, action: int) -> np.ndarray | None:
    node = graph.find(state)
    if node is None or (node, action) not in graph.successors:
        return graph.guess(state, action)
    successor = graph.successors[node, action]
    return None if successor == END else graph.states[successor]

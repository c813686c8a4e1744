"""Breadth-first search over a table, in which every guessed move is taken to hold."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from itertools import product
from typing import NamedTuple, TypeVar

from pgo2_lightning.dynamics.table import END, MOST_IMAGINED, Edge, StateGraph

Node = TypeVar("Node", bound=Hashable)


class Way(NamedTuple):
    steps: int
    firsts: list[int]  # every action that begins so short a way


def way_back(graph: StateGraph, origin: int) -> Way | None:
    """To the log. None from a logged state, or if no guess leads there."""
    if origin < graph.logged:
        return None
    states = {graph.key(graph.states[origin]): graph.states[origin]}

    def step(key: tuple[int, ...], action: int) -> tuple[int, ...] | None:
        if (after := graph.expected(states[key], action)) is None:
            return None
        states.setdefault(key := graph.key(after), after)
        return key

    def is_logged(key: tuple[int, ...]) -> bool:
        return (node := graph.find(states[key])) is not None and node < graph.logged

    return _search(next(iter(states)), graph.action_count, step, is_logged, MOST_IMAGINED)


def way_to_explore(graph: StateGraph, origin: int) -> tuple[int, Way]:
    """The best priority of any edge that can be reached, and the way to the nearest that has it.

    New states come first; then untried actions; then the least asked, in case of change.
    """

    def priority(edge: Edge) -> int:
        if edge in graph.successors:
            return 2 + graph.asked[edge]
        after = graph.guess(graph.states[edge[0]], edge[1])
        return int(after is None or graph.find(after) is not None)

    def wanted(level: int, node: int) -> list[int]:
        return [action for action in range(graph.action_count) if priority((node, action)) <= level]

    def step(node: int, action: int) -> int | None:
        if (known := graph.successors.get((node, action))) is not None:
            return None if known == END else known
        after = graph.guess(graph.states[node], action)
        return None if after is None else graph.find(after)

    level, actions = 0, graph.action_count
    while not (here := wanted(level, origin)):
        if way := _search(origin, actions, step, partial(wanted, level)):
            return level, way
        level += 1
    return level, Way(0, here)


def _search(
    origin: Node,
    actions: int,
    step: Callable[[Node, int], Node | None],
    is_goal: Callable[[Node], object],
    most: float = math.inf,
) -> Way | None:
    layer, passed, steps = {origin: set[int]()}, {origin}, 0
    while layer and len(passed) < most:
        edges, layer, steps = product(layer.items(), range(actions)), {}, steps + 1
        for (node, firsts), action in edges:
            if (after := step(node, action)) is not None and after not in passed:
                layer.setdefault(after, set()).update(firsts or {action})
        if found := {first for node, firsts in layer.items() if is_goal(node) for first in firsts}:
            return Way(steps, sorted(found))
        passed |= layer.keys()
    return None

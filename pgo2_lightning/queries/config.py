from dataclasses import dataclass
from typing import Any


@dataclass
class OnlineConfig:
    """Algorithm 2: the queries, the metric update after each, and the final fit."""

    queries: int = 100  # M; with no environment, the budget of `pgo2 ask`
    strategy: Any = "pseudometric"  # or q_greedy, random, euclidean, or your QueryStrategy
    avoid_repeats: bool = True  # prefer what has not been asked, and reset when that is nearer
    explore: float = 0.15  # with avoid_repeats on a box: vary actions by this share of the range
    anchors: int | None = None  # the most logged states to search; null for all
    shortlist: int = 32  # anchors for which equation 3 is solved in full
    metric_updates: int = 3  # gradient steps after each query; 0 for none
    metric_lr: float = 3e-4  # Adam's learning rate for those steps
    hold_q: float = 0.0  # how firmly those steps hold Q on the log; try 10 if they are many
    final_fit: str = "lessons"  # or td (queries and log), td_queries (queries alone), none
    spread: bool = True  # carry lessons to states that no query visited
    routes: bool = True  # from a start outside the log, first look for a way back to it
    afterstates: bool = True  # on a box, outside the log: learn where to steer from rewards alone
    fit_steps: int = 600  # gradient steps of the final fit
    fit_lr: float = 2e-3  # the final fit's highest learning rate
    guard: bool = True  # keep the offline policy if the adapted one fails its checks
    updates_per_query: int = 10  # of a baseline, which goes on training as it did offline
    replay_share: float = 0.25  # of those updates' rows that are queries; the rest are the log's
    lr_share: float = 1.0  # those updates' learning rates, as a share of the offline ones undecayed
    control: bool = False  # the same updates on logged rows, with no query spent

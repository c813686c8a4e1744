from dataclasses import dataclass
from typing import Any


@dataclass
class OnlineConfig:
    """Algorithm 2: the queries, the metric update after each, and the final fit."""

    queries: int = 100  # M; with no environment, the budget of `pgo2 ask`
    strategy: Any = "q_greedy"  # or pseudometric, random, euclidean, or your QueryStrategy
    avoid_repeats: bool = True  # near its action, ask what teaches most; reset when that helps
    explore: float = 0.15  # with avoid_repeats on a box: vary actions by this share of the range
    anchors: int | None = None  # the most logged states to search; null for all
    shortlist: int = 32  # anchors for which equation 3 is solved in full
    metric_updates: int = 3  # gradient steps after each query; 0 for none
    metric_lr: float = 3e-4  # Adam's learning rate for those steps
    distance: str = "euclidean"  # in the correction's smooth terms; or pseudometric
    final_fit: str = "lessons"  # from the corrected model; or td, td_queries (no log), none
    spread: bool = True  # on a table, a route or afterstates: teach states that no query visited
    routes: bool = True  # from a start outside the log, first look for a way back to it
    afterstates: bool = True  # on a box, outside the log: learn where to steer from rewards alone
    fit_steps: int = 600  # gradient steps of the final fit
    fit_lr: float = 2e-3  # the highest learning rate of a final fit by TD or by distillation
    guard: bool = True  # keep the current policy unless the new one passes the acceptance test
    updates_per_query: int = 10  # of a baseline, which goes on training as it did offline
    replay_share: float = 0.25  # of those updates' rows that are queries; the rest are the log's
    lr_share: float = 1.0  # those updates' learning rates, as a share of the offline ones undecayed
    control: bool = False  # the same updates on logged rows, with no query spent

"""Which model a log gets, and the part of the offline phase that happens inside it."""

import copy
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pgo2_lightning import ranks
from pgo2_lightning.data.table import LogTable, tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.fitting import fit_ensemble
from pgo2_lightning.dynamics.model import Dynamics
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.table_model import TableModel
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.final_fit import Run
from pgo2_lightning.queries.model_fit import ModelFit, episode_starts, trials_in

_MOST_UPDATES = 3000


class Modelling:
    """A table where states recur, an ensemble for any other columns, and nothing for images.

    The ensemble is read from `path`. If it is not there, it is fitted when first needed.
    """

    def __init__(
        self,
        log: Transitions,
        policy: ConcavePolicy,
        config: DynamicsConfig,
        offline_steps: int,
        seed: int,
        path: Path | None = None,
    ) -> None:
        self.log, self.config, self.seed, self.path = log, config, seed, path
        self.units = copy.deepcopy(policy.units).cpu()
        self.updates = config.steps or min(offline_steps, _MOST_UPDATES)
        self.policy_steps = (
            self.updates // 5 if config.policy_steps is None else config.policy_steps
        )
        table = tabulate(log, self.units.space)
        self.table: LogTable | None = table if table and table.deterministic else None
        self.has_ensemble = self.table is None and len(self.units.state_shape) == 1

    @property
    def model(self) -> Dynamics | None:
        if self.table is not None:
            return TableModel(self.log, self.table, self.units, self.config.horizon)
        return self.ensemble if self.has_ensemble else None

    @cached_property
    def ensemble(self) -> Ensemble:
        if self.path is not None and self.path.exists():
            with suppress(UserError):  # a damaged file costs only the time to fit again
                return Ensemble.load(self.path)
        rows = Batch.of(self.log, self.units)
        model = fit_ensemble(rows, self.units, self.config, self.updates, self.seed)
        if self.path is not None and ranks.index() == 0:
            with suppress(OSError):
                model.save(self.path)
        return model

    def improve(self, policy: ConcavePolicy, run: Run) -> tuple[ConcavePolicy, dict[str, Any]]:
        """That policy or one trained in the model, whichever does better there; and a report.

        Neither has yet run on the system, so the new one needs only half the usual margin.
        """
        report: dict[str, Any] = {"improved": False, "gain": None}
        if (model := self.model) is None:
            return policy, {}
        if self.has_ensemble:
            rows = Batch.of(self.log, self.units)
            simulator = Simulator(self.ensemble, rows, rows[:0])
            simulator.misfit = ranks.gather(simulator.misfit)[0]
            if simulator.distrust < 1:
                steps, rival = simulator.layout.steps(rows), copy.deepcopy(policy).cpu()
                unit = self.units.value.reward_spread
                trials = trials_in(simulator, steps, steps.contexts[:0], unit, self.seed)
                pools = [*2 * [steps.contexts], episode_starts(steps, simulator.layout.lags)]
                settings = self.policy_steps, self.config.horizon, self.seed
                run(fit := ModelFit(policy, rival, trials, pools, *settings))
                gain = ranks.gather(fit.gain_over(rival))[0]
                report = {"improved": gain.value + gain.low > 0, "gain": gain._asdict()}
                policy = fit.policy if report["improved"] else policy
        return policy, model.errors | report

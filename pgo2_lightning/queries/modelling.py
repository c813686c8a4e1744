"""Which model a log gets."""

import copy
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pgo2_lightning import ranks
from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.data.table import LogTable, tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.fitting import fit_ensemble
from pgo2_lightning.dynamics.model import Dynamics
from pgo2_lightning.dynamics.rules import Rules
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.table_model import TableModel
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.correction import Corrected, Embedding, too_wide
from pgo2_lightning.queries.diagnosis import without_outliers
from pgo2_lightning.queries.evidence import Evidence
from pgo2_lightning.seeding import stream

_MOST_UPDATES = 3000


class Modelling:
    """A table where states recur, an ensemble for any other columns, and nothing for images.

    The ensemble is read from `path`. If it is not there, it is fitted when first needed. All of it
    is on the CPU, under the limits that `policy` carries.
    """

    def __init__(
        self,
        log: Transitions,
        policy: Policy,
        config: DynamicsConfig,
        offline_steps: int,
        seed: int,
        path: Path | None = None,
        formula: RewardFormula | None = None,
    ) -> None:
        self.log, self.config, self.seed, self.path = log, config, seed, path
        self.units, self.formula = copy.deepcopy(policy.units).cpu(), formula
        self.saves = True  # a model that it has to fit
        self.limits, self._history = policy.guard.limits, policy.model.history
        self.updates = config.steps or min(offline_steps, _MOST_UPDATES)
        self.policy_steps = (
            -(-self.updates // 5) if config.policy_steps is None else config.policy_steps
        )
        table = tabulate(log, self.units.space)
        self.recurs = table is not None
        self.table: LogTable | None = table if table and table.deterministic else None
        self.has_ensemble = self.table is None and len(self.units.state_shape) == 1

    @property
    def model(self) -> Dynamics | None:
        if self.table is not None:
            return TableModel(self.log, self.table, self.units, self.config.horizon)
        return self.ensemble if self.has_ensemble else None

    @cached_property
    def rows(self) -> Batch:
        return Batch.of(self.log, self.units)

    @cached_property
    def ensemble(self) -> Ensemble:
        model = None
        if self.path is not None and self.path.exists():
            with suppress(UserError):  # a damaged file costs only the time to fit again
                model = Ensemble.load(self.path)
        if model is None:
            rules = Rules(self.units, formula=self.formula)
            model = fit_ensemble(self.rows, rules, self.config, self.updates, self.seed)
            if self.path is not None and self.saves and ranks.index() == 0:
                with suppress(OSError):
                    model.save(self.path)
        if self.formula is not None:  # which need not be the one that it was fitted beside
            model.drop_reward()
            model.reward_spread.fill_(self.units.value.reward_spread)
        return model

    @property
    def history(self) -> int:
        """The earlier steps that a policy trained in it reads."""
        return self.ensemble.layout.lags if self._history == "auto" else self._history

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.units, self.limits, self.formula, self.history)

    def simulator(self) -> Simulator:
        """Of the system as it was logged."""
        simulator = Simulator(self.ensemble, self.rows, self.rows[:0], self.rules)
        simulator.misfit = ranks.gather(simulator.misfit)[0]  # machines may round differently
        return simulator

    def present(self, evidence: Evidence) -> Simulator:
        """Of the system as it is now, as far as is known."""
        if not evidence or too_wide(self.ensemble, len(evidence)):
            return self.simulator()
        return self.corrected(evidence.rows(self.units))[0]

    def corrected(self, rows: Batch, embed: Embedding | None = None) -> tuple[Corrected, list[int]]:
        """The system as the sound ones of those rows show it, and the numbers of the suspects."""

        def fit(rows: Batch) -> Corrected:
            generator = stream(self.seed, "correction")
            return Corrected(self.ensemble, self.rules, self.rows, rows, generator, embed)

        corrected, suspects = without_outliers(fit, rows)
        corrected.misfit = ranks.gather(corrected.misfit)[0]
        return corrected, sorted(int(rows.rows[place]) for place in suspects)

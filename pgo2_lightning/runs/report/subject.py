"""A run, opened once for every section of its report. Nothing here writes to it."""

import re
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.queries import diagnosis
from pgo2_lightning.queries.acceptance import Diagnosis
from pgo2_lightning.queries.correction import Corrected, too_wide
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.evidence import FEWEST, Evidence, as_rows
from pgo2_lightning.queries.support import Support
from pgo2_lightning.queries.table_planner import TablePlanner
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.loading import open_evidence, open_model
from pgo2_lightning.runs.policy_choice import choose_policy


class Correction(NamedTuple):
    simulator: Corrected
    numbers: list[int]  # of the queries that it was fitted to
    suspects: list[int]


class Subject:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.config = folder, load_config(folder.config)
        self.history, self.journal = folder.history(), folder.open_journal()
        self.results, self.evidence = folder.read_results(), open_evidence(folder)
        self.columns = Columns.of(folder.read_spaces())
        self.policy = choose_policy(folder, self.history.current)[1]
        self.offline, self.modelling = open_model(folder, self.config)
        self.log, self.units = self.modelling.log, self.modelling.units
        self.names = diagnosis.Names.of(self.log, self.units)
        self.images = len(self.units.state_shape) > 1
        self.rewarded = bool(self.log.rewards.any())
        self.modelling.saves = False

    def observations(self, contexts: Tensor) -> np.ndarray:
        """In the user's units."""
        mean, spread = self.units.mean, self.units.spread
        return (contexts[..., : len(mean)] * spread + mean).numpy()

    @cached_property
    def logged(self) -> Simulator:
        return self.modelling.simulator()

    @cached_property
    def present(self) -> Correction | None:
        """Of the system as it is now, where the evidence is enough."""
        if self.evidence.speaking:
            told = self.evidence.told_before
            return next((part for part in self.campaigns if part.numbers[0] > told), None)
        return self._corrected(self.evidence)

    @cached_property
    def campaigns(self) -> list[Correction]:
        """One for the queries before each later log, since the system may have changed between."""
        told = {update["queries"] for update in self.history.updates if not update["withdrawn"]}
        parts = (
            Evidence([query for query in self.journal.sound if first < query.number <= last])
            for first, last in pairwise(sorted({0, *told, len(self.journal.queries)}))
        )
        return [found for part in parts if (found := self._corrected(part))]

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """From all that has been told, whether or not a policy has learned from it."""
        if self.modelling.table is not None and self.evidence:
            return self._diagnosis_by_table()
        found = Diagnosis(suspects=[n for part in self.campaigns for n in part.suspects])
        if self.present is None:
            return found
        own = diagnosis.diagnose(self.present.simulator, self.logged, self.units, self.names)
        support = Support(self.modelling.rows.states, self.config.seed)
        own = diagnosis.as_far_as_known(own, self.present.simulator, self.logged, support)
        return replace(own, suspects=found.suspects)

    def _corrected(self, evidence: Evidence) -> Correction | None:
        modelling, count = self.modelling, len(evidence)
        if not modelling.has_ensemble or count < FEWEST or too_wide(modelling.ensemble, count):
            return None
        corrected, suspects = modelling.corrected(evidence.rows(self.units))
        return Correction(corrected, corrected.numbers, suspects)

    def _diagnosis_by_table(self) -> Diagnosis:
        config, evidence = self.config, self.evidence
        parts = self.offline, config.online, config.seed, self.modelling.table, self.log, self.names
        planner = TablePlanner(*parts)  # type: ignore[arg-type]  # it needs no concave critic
        told = sum(query.number <= evidence.told_before for query in evidence.queries)
        for place, query in enumerate([*evidence.queries, None]):
            if place == told and evidence.later is not None:
                planner.observe(evidence.later, evidence.told_before)
            if query is not None:
                planner.record(query, as_rows([query], self.units))
        return planner.diagnosis_so_far()


def file_names(source: str) -> str:
    """Of one path or a list, without the folders: the page is passed on to others."""
    paths = source[1:-1].split(", ") if source.startswith("[") and source[-1] == "]" else [source]
    return ", ".join(re.split(r"[/\\]", path.rstrip("/\\"))[-1] for path in paths)

"""A method's inputs: what it knows of the log, and its own sections of the config."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pgo2_lightning.algorithms.config import AlgoConfig, OfflineConfig
from pgo2_lightning.algorithms.registry import ALGORITHMS, built_on, name_of, preset_of
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.errors import UserError
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.units import Units
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.solvers.config import SolverConfig

SECTIONS = ("algo", "offline", "model", "metric", "solver", "dynamics", "online")


@dataclass
class Settings:
    algo: AlgoConfig = field(default_factory=AlgoConfig)
    offline: OfflineConfig = field(default_factory=OfflineConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    metric: MetricConfig = field(default_factory=MetricConfig)
    solver: SolverConfig = field(default_factory=SolverConfig)
    dynamics: DynamicsConfig = field(default_factory=DynamicsConfig)
    online: OnlineConfig = field(default_factory=OnlineConfig)
    seed: int = 0


@dataclass(kw_only=True)
class Setup(Settings):
    """What every method's constructor is given."""

    spec: Spec
    units: Units  # the scalers, fitted to the log

    @property
    def log(self) -> Transitions:
        if self.spec.log is None:
            raise UserError(
                f"algo={self.algo.name} needs its log here, and a checkpoint holds none. Build it "
                "from data.spec, and pass the checkpoint to Trainer.fit as ckpt_path."
            )
        return self.spec.log

    @classmethod
    def of(cls, spec: Spec, settings: Any) -> "Setup":
        """From anything that has the sections and the seed, such as a run's config."""
        assert spec.log is not None
        units = Units.fit(spec.log, spec.space, settings.algo.gamma)
        return cls(spec=spec, units=units, **_sections(settings))

    @classmethod
    def from_arguments(cls, spec: Spec, method: type, given: Mapping[str, Any]) -> "Setup":
        """With that method's preset, and Lightning's `seed_everything` unless a seed is given."""
        first = {"algo.name": name_of(method), "seed": int(os.environ.get("PL_GLOBAL_SEED", 0))}
        algo = _settings(first, given).algo
        if algo.name not in ALGORITHMS:
            algo.name = built_on(method) or algo.name
        return cls.of(spec, _settings(first, *preset_of(algo, "custom"), given))

    @classmethod
    def from_hparams(cls, hparams: Mapping[str, Any], given: Mapping[str, Any]) -> "Setup":
        saved = dict(hparams)
        spec, units = Spec.from_dict(saved.pop("spec")), Units.rebuild(saved.pop("units"))
        settings = _settings(saved, given)
        units.value = replace(units.value, gamma=settings.algo.gamma)
        return cls(spec=spec, units=units, **_sections(settings))

    def hparams(self) -> dict[str, Any]:
        """Plain values, which load with `weights_only=True`."""
        sections = {name: asdict(getattr(self, name)) for name in SECTIONS}
        of_log = {"spec": self.spec.to_dict(), "units": self.units.describe()}
        return sections | {"seed": self.seed} | of_log


def _sections(settings: Any) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in (*SECTIONS, "seed")}


def _settings(*layers: Mapping[str, Any]) -> Settings:
    from pgo2_lightning.runs.compose import layered  # TEMP
    from pgo2_lightning.runs.settings import KEYS, flatten

    def full(key: str) -> str:
        return next((f"{s}.{key}" for s in SECTIONS if f"{s}.{key}" in KEYS), key)

    return layered(*({full(k): v for k, v in flatten(layer).items()} for layer in layers))

"""A method's inputs: what it knows of the log, and its own sections of the config."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any, get_args

from pgo2_lightning.algorithms.config import AlgoConfig, OfflineConfig
from pgo2_lightning.algorithms.registry import ALGORITHMS, built_on, name_of, preset_of
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.plugins import code_of, is_path, path_of
from pgo2_lightning.policies.units import Units
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.ranges import check_value
from pgo2_lightning.solvers.config import SolverConfig
from pgo2_lightning.trust import vouch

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
        settings = _settings(first, *preset_of(algo, "custom"), given)
        codes = map(code_of, (settings.model.encoder, settings.online.strategy))
        vouch(code for code in codes if code and is_path(code.name))  # the caller's own choice
        return cls.of(spec, settings)

    @classmethod
    def from_hparams(cls, hparams: Mapping[str, Any], given: Mapping[str, Any]) -> "Setup":
        spec, units = Spec.from_dict(hparams["spec"]), Units.rebuild(hparams["units"])
        settings = _settings({name: hparams[name] for name in (*SECTIONS, "seed")}, given)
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
    settings = Settings()
    by_last_name = {
        part.name: f"{section}.{part.name}"
        for section in reversed(SECTIONS)
        for part in fields(getattr(settings, section))
    }
    for name, value in (item for layer in layers for item in layer.items()):
        if name.partition(".")[0] not in (*SECTIONS, "seed", *by_last_name):
            raise unknown_name("setting", name, [*SECTIONS, "seed", *by_last_name])
        _set(settings, "", by_last_name.get(name, name), value)
    return settings


def _set(section: Any, prefix: str, key: str, value: Any) -> None:
    name, _, rest = key.partition(".")
    kinds = {part.name: part.type for part in fields(section)}
    if name not in kinds:
        raise unknown_name("setting", prefix + name, [prefix + known for known in kinds])
    if is_dataclass(present := getattr(section, name)):
        if not (rest or isinstance(value, Mapping)):
            raise UserError(f"{prefix}{name} is a section. Give it a dict of its settings.")
        for inner, item in ({rest: value} if rest else value).items():
            _set(present, f"{prefix}{name}.", inner, item)
        return
    value = path_of(value)
    # NumPy's numbers would keep a checkpoint from loading with `weights_only`.
    value = list(value) if isinstance(value, tuple) else getattr(value, "tolist", lambda: value)()
    allowed = {kinds[name], *get_args(kinds[name])}
    if float in allowed and type(value) is int:
        value = float(value)
    if rest or (
        type(value) not in allowed and not isinstance(present, list | dict) and Any not in allowed
    ):
        raise UserError(f"{prefix}{key} cannot be {value!r}.")
    check_value(prefix + name, value)
    setattr(section, name, value)

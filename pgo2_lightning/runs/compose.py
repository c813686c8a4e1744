"""From the command line to configs.

Later layers win: the defaults, the algorithm's preset, the task's, the published settings,
those of `offline.from_run`, `conf/config.yaml`, the experiment's file, the command line. A resumed
run starts from its saved config instead.
"""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pgo2_lightning.algorithms.registry import preset_of
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.files import check_format, replacing
from pgo2_lightning.runs.checks import check
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.keys import KEYS, SHORTHANDS
from pgo2_lightning.runs.settings import Settings, flatten, layered
from pgo2_lightning.runs.trusting import named_in
from pgo2_lightning.tasks.registry import TASK_PRESETS
from pgo2_lightning.trust import is_trusted, vouch

FORMAT = 4
# Earlier formats lack these keys. Their runs go on by the method that they began with.
_IN_FORMAT_2 = {"dynamics.policy_steps": 0}
_IN_FORMAT_1 = {"model.dueling": False, "online.routes": False, "online.afterstates": False}
_MOST_RUNS = 10_000
# These leave what has been learned as it is, so a resumed run may change them.
_FREE = (
    "resume",
    "run.",
    "report.",
    "trainer.",
    "callbacks",
    "online.queries",
    "task.restore_state",
    "evaluation.episodes",
)
# But these of Lightning's arguments say how long, or how exactly, the offline phase trains.
_SHAPING = (
    "fast_dev_run",
    "max_steps",
    "max_epochs",
    "max_time",
    "limit_train_batches",
    "precision",
)
# A run that borrows another's offline policy takes all its settings but these. The environment is
# among them, so that no real system is stepped unless the user names it.
_NOT_TRAINING = (*_FREE, "online.", "evaluation.", "task.env_")


def parse(arguments: Sequence[str], multirun: bool = False) -> list[Settings]:
    """`key=value` in Hydra's grammar. With `multirun`, one result for each combination."""
    axes = dict(_parse_one(argument, multirun) for argument in arguments)
    count = prod(map(len, axes.values()))
    if not 0 < count <= _MOST_RUNS:
        raise UserError(f"This sweep has {count:,} runs; it must have from 1 to {_MOST_RUNS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _parse_one(argument: str, multirun: bool) -> tuple[str, list[Any]]:
    # Here, because the commands that only read a saved config need not wait for Hydra.
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    key, equals, text = argument.partition("=")
    if not equals:
        raise UserError(f"'{argument}' is not a setting. Write key=value.")
    key = SHORTHANDS.get(key.lstrip("+"), key.lstrip("+"))
    # A path or a name may hold spaces, brackets, commas or digits, and is meant as typed.
    literal = KEYS.get(key) in (str, str | None) and text[:1] not in ("'", '"')
    if literal:
        values = text.split(",") if multirun else [text]
        return key, [None if value == "null" else value for value in values]
    if KEYS.get(key) == list[str] | None and text != "null" and not set(text) & set("'\""):
        return key, _column_lists(text, multirun)
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        if not override.is_sweep_override():
            return key, [override.value()]
        if multirun:
            return key, list(islice(override.sweep_iterator(), _MOST_RUNS + 1))
    except (HydraException, ValueError) as error:
        hint = f"Put text that has special signs in quotes: {key}=\"'...'\""
        raise UserError(f"Cannot read '{argument}'. {hint}") from error
    raise UserError(f"'{argument}' has several values. Write a list as [a,b], or add --multirun.")


def _column_lists(text: str, multirun: bool) -> list[list[str]]:
    """Hydra's grammar would refuse `[débit (m³/h)]`, and read `[01]` as a number."""
    if text.startswith("[") and text.endswith("]"):
        lists = text[1:-1].split("],[") if multirun else [text[1:-1]]
    else:
        lists = text.split(",") if multirun else [text]
    return [[name.strip() for name in names.split(",") if name.strip()] for names in lists]


def compose(settings: Settings, conf: Path | None = None) -> Config:
    """The checked config of a run.

    Args:
        settings: values by dotted key, or in nested dicts.
        conf: the folder that holds `config.yaml` and `experiment/`; None reads no file.

    The code that these name is the user's own choice, and so is trusted. What comes from another
    run's config is not.

    >>> compose({"algo": "bc", "offline": {"steps": 500}}).offline.steps
    500
    """
    settings = flatten(settings)
    if settings.get("resume") is True and "run.dir" in settings:
        return _resumed(settings, conf)
    layers = [_read_yaml(conf / "config.yaml") if conf and (conf / "config.yaml").exists() else {}]
    layers += [_experiment(conf, (layers[0] | settings).get("experiment")), settings]
    config = layered(*layers)
    if config.resume:
        return _resumed(settings | {"resume": True, "run.dir": config.run.dir}, conf)
    vouch(named_in(config).values())
    if config.offline.from_run:
        layers.insert(0, _training_settings(Path(config.offline.from_run)))
        config = layered(*layers)
    usual, published = preset_of(config.algo, config.task.name)
    return _build(usual, TASK_PRESETS.get(config.task.name, {}), published, *layers)


def _training_settings(folder: Path) -> Settings:
    """All that shaped a run's offline policy, whatever the defaults have become since."""
    if not (folder / "config.yaml").is_file():
        return {}  # refused when the policy is read, which a resumed run may not need
    saved = flatten(asdict(load_config(folder / "config.yaml")))
    return {key: value for key, value in saved.items() if not key.startswith(_NOT_TRAINING)}


def _resumed(settings: Settings, conf: Path | None) -> Config:
    folder = layered({"run.dir": settings["run.dir"]}).run.dir
    if not folder:
        raise UserError("resume=true needs run.dir=FOLDER.")
    path = Path(folder) / "config.yaml"
    if not path.exists():
        # Stopped before its config was written, or a job script that always asks to resume.
        fresh = compose(settings | {"resume": False}, conf)
        if not Path(folder).is_dir() and settings.keys() <= {"resume", "run.dir"}:
            raise UserError(f"There is no run to resume in {folder}.")
        return fresh
    saved = load_config(path)
    given = _experiment(conf, settings.get("experiment")), settings
    config = _build(then := flatten(asdict(saved)), *given)
    for key, value in flatten(asdict(config)).items():
        if value != then[key] and not key.startswith(_FREE):
            raise UserError(
                f"{folder} was started with {key}={then[key]}, and cannot resume with {value}. "
                + _instead_of_resuming(folder, key)
            )
    for name in _SHAPING:
        if (now := config.trainer.extra.get(name)) != (was := saved.trainer.extra.get(name)):
            raise UserError(
                f"{folder} was started with trainer.{name}={was}, and cannot resume with {now}. "
                "Start another run, in another run.dir."
            )
    # New settings for a class are the user's, but the class is still the folder's choice.
    typed, before = named_in(layered(*given)), named_in(saved)
    for key, code in named_in(config).items():
        if code == typed.get(key) or (key in before and is_trusted(before[key])):
            vouch([code])
    return config


def _instead_of_resuming(folder: str, key: str) -> str:
    if key.startswith("limits."):
        return f"Change its limits with: {shlex.join(['pgo2', 'limits', folder])} KEY=VALUE"
    if key.startswith(_NOT_TRAINING):
        borrow = shlex.quote(f"offline.from_run={folder}")
        return f"Start another run, with {borrow} to keep its offline training."
    return "Start another run, in another run.dir."


def _experiment(conf: Path | None, name: Any) -> Settings:
    if name is None:
        return {}
    if conf is None:
        raise UserError(f"experiment={name} needs a folder of config files, and none was given.")
    known = {path.stem: path for path in (conf / "experiment").glob("*.yaml")}
    if not known:
        raise UserError(f"experiment={name} needs the file {conf / 'experiment' / f'{name}.yaml'}.")
    if str(name) not in known:
        raise unknown_name("experiment", str(name), known)
    return _read_yaml(known[str(name)])


def _read_yaml(path: Path) -> Settings:
    try:
        tree = OmegaConf.to_container(OmegaConf.load(path), resolve=True)
        if not isinstance(tree, dict):
            raise UserError("it must hold `key: value` lines.")
        settings = flatten(tree)
        layered(settings)
    except (yaml.YAMLError, OmegaConfBaseException, UserError, UnicodeError) as error:
        raise UserError(f"{path}: {error}") from error
    return settings


def _build(*layers: Settings) -> Config:
    config = layered(*layers)
    check(config)
    return config


def to_yaml(config: Config) -> str:
    tree = asdict(config)
    tree["trainer"] |= tree["trainer"].pop("extra")
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def save_config(config: Config, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_text(f"format: {FORMAT}\n{to_yaml(config)}", encoding="utf-8")


def load_config(path: Path) -> Config:
    """A run's saved config, of any format. It is plain YAML: nothing in it is interpolated."""
    try:
        tree = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    check_format(path, tree, FORMAT)
    version, settings = tree.pop("format"), flatten(tree)
    if version < 3:
        settings.pop("online.hold_q", None)
        settings = _IN_FORMAT_2 | (_IN_FORMAT_1 if version == 1 else {}) | settings
    return _build(settings)

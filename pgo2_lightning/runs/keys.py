"""The config's keys, and which of them a mistyped one may have meant."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, get_origin

from pgo2_lightning.errors import UserError, did_you_mean, is_part, is_typo
from pgo2_lightning.runs.config import Config


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields(section):
        if is_dataclass(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


KEYS: dict[str, Any] = dict(_leaves(Config))  # with their types
SHORTHANDS = {"task": "task.name", "algo": "algo.name"}
# These take names of the user's choice: `callbacks.NAME`, `limits.low.COLUMN`.
OPEN_KEYS = [key for key, kind in KEYS.items() if kind is Any or get_origin(kind) is dict]

# What other libraries call them.
_SYNONYMS = {
    "algo": "algorithm method agent",
    "algo.gamma": "discount discount_factor",
    "offline.lr": "learning_rate",
    "offline.steps": "epochs n_epochs num_epochs max_steps n_steps num_steps total_steps",
    "offline.held_out": "validation val_split",
    "online.queries": "budget tries trials n_queries num_queries",
    "model.width": "hidden hidden_size hidden_dim hidden_units",
    "model.depth": "layers n_layers num_layers hidden_layers",
    "dynamics.members": "ensemble ensemble_size",
    "evaluation.episodes": "n_episodes num_episodes eval_episodes",
    "task.env_id": "env env_name environment",
    "task.action_low": "action_min",
    "task.action_high": "action_max",
    "data.path": "file log dataset csv",
    "data.columns.observations": "obs state states features",
    "data.columns.next_observations": "next_obs next_state next_states",
    "data.columns.terminated": "done dones terminal terminals",
    "data.columns.truncated": "timeout timeouts",
    "data.columns.time": "timestamp date",
    "limits.low": "min lower",
    "limits.high": "max upper",
    "limits.max_change": "rate max_rate rate_limit",
    "run.dir": "name out output output_dir folder directory logdir log_dir",
    "trainer.accelerator": "gpu gpus cuda",
    "seed": "random_seed random_state",
}


def unknown_key(key: str, more: Iterable[str] = ()) -> UserError:
    """The error for a key that is none of the config's, nor one of `more`."""
    if inside := [name for name in KEYS if name.startswith(f"{key}.")]:
        return UserError(f"'{key}' is a section. Set one of its keys, such as '{inside[0]}'.")
    section = key.partition(".")[0]
    prefix = f" {section}" if any(name.startswith(f"{section}.") for name in KEYS) else ""
    hint = did_you_mean(keys_like(key, more)) or f" To list the keys: pgo2 train --keys{prefix}"
    return UserError(f"Unknown key '{key}'.{hint}")


def keys_like(typed: str, more: Iterable[str] = ()) -> list[str]:
    """The keys that the likeliest kind of slip leads from. Empty if no slip explains it.

    Sections are compared apart from names: as whole text, any two keys of a section look alike.
    """
    keys = [key for key in (*KEYS, *SHORTHANDS, "experiment", *more) if key != "trainer.extra"]
    section, _, name = typed.rpartition(".")
    names = {key: key.rpartition(".")[2] for key in keys}
    nearby = [key for key in keys if is_typo(section, key.rpartition(".")[0])]
    parts = typed.split(".")
    splits = [(".".join(parts[:cut]), ".".join(parts[cut:])) for cut in range(1, len(parts))]
    slips = (
        [f"{key}.{rest}" for head, rest in splits for key in OPEN_KEYS if is_typo(head, key)],
        [key for key in keys if is_typo(typed, key)],
        [key for key in nearby if is_typo(name, names[key])],
        [key for key in nearby if name in _SYNONYMS.get(key, "").split()],
        [key for key in nearby if is_part(name, names[key])]
        + [key for key in keys if name == names[key]],
        [key for key, words in _SYNONYMS.items() if name in words.split()],
        [key for key in keys if len(name) > 4 and is_typo(name, names[key])],
    )
    return list(dict.fromkeys(next(filter(None, slips), [])))

"""What `algo=NAME` sets, and what `algo.preset=published` sets on top."""

from typing import Any

Settings = dict[str, Any]

AS_PRINTED: Settings = {
    "algo.backup": "max",
    "algo.pull": 0.0,
    "algo.soft_backup": False,
    "algo.shared_lr_share": 1.0,
    "model.centred": False,
    "model.dueling": False,
    "model.fourier_features": 0,
    "metric.gamma": None,
    "dynamics.policy_steps": 0,
    "online.strategy": "pseudometric",
    "online.avoid_repeats": False,
    "online.final_fit": "td",
    "online.spread": False,
    "online.routes": False,
    "online.afterstates": False,
    "online.guard": False,
}

BASELINE: Settings = {"offline.lr": 3e-4, "offline.cosine_decay": False, "offline.steps": 10_000}
CLONING = BASELINE | {"offline.lr": 1e-3}
IQL = BASELINE | {"offline.cosine_decay": True}
BCQ = BASELINE | {"offline.lr": 1e-3, "algo.actor_lr": 1e-3}
IQ_LEARN: Settings = {"offline.lr": 1e-3, "algo.actor_lr": 1e-3}
PLOFF = BASELINE | {"model.embedding_size": 32, "metric.sampled_actions": 16}
LSPI: Settings = {"offline.steps": 50, "online.updates_per_query": 2}
VI_LCB: Settings = {"offline.steps": 2000, "online.updates_per_query": 200}
Q_LCB: Settings = {"offline.steps": 50, "online.updates_per_query": 2}

# A method's settings for one domain, chosen on seeds 200 and up. They follow the task's preset.
ON_DOMAINS: dict[tuple[str, str], Settings] = {
    ("pgo2", "maze2d"): {"offline.steps": 10_000},
    ("pgo2", "walker2d"): {"offline.steps": 15_000, "algo.gamma": 0.995},
    ("pgo2", "power"): {"offline.steps": 5000},
    ("pgo2", "breakout"): {
        "offline.batch_size": 256,
        "algo.value_steps": 4000,
        "algo.weight_decay": 1.0,
    },
}

# All of a method's networks have one width, where BCQ's and BEAR's authors made the VAE wider.
_MILLION = {"offline.steps": 1_000_000, "evaluation.every": 50_000, "model.width": 256}
_CQL = _MILLION | {"model.depth": 3, "algo.actor_lr": 1e-4}
PUBLISHED: dict[str, Settings] = {
    "bc": _MILLION,
    "dagger": _MILLION,
    "td3bc": _MILLION,
    "iql": _MILLION,
    "cql": _CQL | {"algo.reward_scale": 1.0},
    "o2rl": _CQL | {"algo.reward_scale": 1.0},
    "bcq": _MILLION | {"model.width": 400, "offline.batch_size": 100, "algo.reward_scale": 1.0},
    "bear": _MILLION | {"algo.actor_lr": 1e-4, "algo.bear.warm_up": 0.04, "algo.reward_scale": 1.0},
    "ploff": _MILLION
    | {
        "algo.ploff.metric_share": 2.0,
        "metric.gamma": None,
        "metric.batch_size": 256,
        "metric.sampled_actions": 256,
    },
}

_DQN = {"model.conv_channels": [32, 64, 64], "model.conv_features": 512, "model.depth": 1}
_DQN |= {"offline.batch_size": 32, "offline.lr": 6.25e-5, "algo.critics": 1}
PUBLISHED_ATARI: dict[str, Settings] = {
    "bcq": _DQN | {"algo.copy_every": 8000},
    "cql": _DQN | {"algo.copy_every": 8000},
}

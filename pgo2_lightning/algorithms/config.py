from dataclasses import dataclass, field
from typing import Any

from pgo2_lightning.algorithms.config_baselines import (
    BCQConfig,
    BEARConfig,
    CQLConfig,
    IQLConfig,
    IQLearnConfig,
    LCBConfig,
    LSPIConfig,
    O2RLConfig,
    PLOFFConfig,
    TD3Config,
)


@dataclass
class AlgoConfig:
    """What the offline learner does. `algo=NAME` sets the name and applies its preset."""

    name: str = "pgo2"  # one of the methods in algorithms.md, or your module.Class
    preset: str = "default"  # or published: the authors' own sizes and rates
    gamma: float = 0.99  # the discount
    target_period: int = 10  # T₀: steps between target copies, and between metric updates
    backup: str = "auto"  # max, in_sample, tabular, or auto: chosen from the log's coverage
    wide_coverage: float = 0.75  # below this share of the actions, auto picks in_sample
    expectile: float = 0.7  # of IQL, and of the in-sample backup without model.dueling
    dueling_expectile: float | None = None  # of a dueling V; null: 0.8 on a box, else 0.5
    return_steps: int | None = None  # dueling: rewards in a target; null: 5, or 1 if they are noisy
    avoid_edges: bool = True  # with model.dueling: expect no more than the mean where the log stops
    value_steps: int = 0  # dueling: V takes so many updates first, and is then held; 0: with Q
    weight_decay: float = 0.0  # dueling: of V and of Q's own part, as in AdamW
    pull: float | None = None  # toward the prior; 0 for none; null: (1 − share) / share
    prior_sharpness: float = 1.0  # times coverage: of the prior's advantage weights; 0 clones
    soft_backup: bool = True  # discrete actions, max backup: the pull also softens the maximum
    shared_lr_share: float = 0.05  # Q's updates move the shared part at this share of offline.lr
    reward_scale: float | None = None  # baselines: on every reward; null: 1 / its root mean square
    critics: int = 2  # baselines: how many Q networks
    tau: float = 0.005  # baselines: how far a target moves toward its network in an update
    copy_every: int | None = None  # discrete baselines: copy the target this often; null: use tau
    actor_lr: float = 3e-4  # baselines on a box: Adam's learning rate for an actor
    exploration: float = 0.1  # baselines that sample no policy: a query's noise, or its ε
    expert: str | None = None  # dagger: your module.function, from an observation to an action
    options: dict[str, Any] = field(default_factory=dict)  # for your own class to read
    td3: TD3Config = field(default_factory=TD3Config)
    iql: IQLConfig = field(default_factory=IQLConfig)
    cql: CQLConfig = field(default_factory=CQLConfig)
    bcq: BCQConfig = field(default_factory=BCQConfig)
    bear: BEARConfig = field(default_factory=BEARConfig)
    ploff: PLOFFConfig = field(default_factory=PLOFFConfig)
    o2rl: O2RLConfig = field(default_factory=O2RLConfig)
    iq_learn: IQLearnConfig = field(default_factory=IQLearnConfig)
    lspi: LSPIConfig = field(default_factory=LSPIConfig)
    lcb: LCBConfig = field(default_factory=LCBConfig)


@dataclass
class OfflineConfig:
    """How long and how fast the offline phase trains."""

    steps: int = 3000  # updates; for lspi, vi_lcb and q_lcb, passes over the log
    batch_size: int = 256  # on each rank
    lr: float = 2e-3  # Adam's learning rate for Q and the prior, or for cloning
    cosine_decay: bool = True  # of every learning rate, to zero; for iql, of its actor's alone
    precision: str = "auto"  # baselines but ploff: fp32, bf16, or auto: bf16 on a CPU that gains
    held_out: float = 0.0  # the share of episodes kept out of training, for the val/ metrics
    from_run: str | None = None  # skip this phase, and take that run's offline policy

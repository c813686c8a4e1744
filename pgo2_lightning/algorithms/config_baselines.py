"""The settings that belong to one baseline each."""

from dataclasses import dataclass


@dataclass
class TD3Config:
    """TD3+BC, and the TD3 inside PLOFF."""

    smoothing: float = 0.2  # the standard deviation of the noise on a target's action
    actor_every: int = 2  # updates between those of the actor and the targets
    alpha: float = 2.5  # td3bc: the weight of Q, over its mean size, against cloning


@dataclass
class IQLConfig:
    sharpness: float = 3.0  # β: a logged action's weight is exp(β × advantage)
    largest_weight: float = 100.0  # the cap on that weight


@dataclass
class CQLConfig:
    """CQL, and the offline phase of O²RL."""

    weight: float | None = None  # α, of the penalty; null: 5 on a box, 1 over discrete actions
    gap: float | None = None  # on a box: tune a multiplier that holds the weighted penalty here
    samples: int = 10  # on a box: actions from each of the penalty's three sources


@dataclass
class BCQConfig:
    perturbation: float = 0.05  # on a box: how far a sample may be moved, in half-ranges
    pessimism: float = 0.75  # on a box: the lowest critic's share of a target, against the highest
    samples: int = 10  # on a box: the actions that a target is the best of
    candidates: int = 100  # on a box: the actions that the policy picks the best of
    threshold: float = 0.3  # discrete: an action must be this likely, relative to the likeliest


@dataclass
class BEARConfig:
    threshold: float = 0.05  # ε: the MMD that is allowed
    sigma: float = 20.0  # of the Laplacian kernel
    mmd_samples: int = 4  # on a box: from the actor, and from the behaviour model
    dual_lr: float = 1e-3  # Adam's learning rate for the logarithm of the multiplier
    warm_up: float = 0.1  # the share of offline.steps in which the actor lowers the MMD alone
    pessimism: float = 0.75  # the lowest critic's share of a target; the highest has the rest
    samples: int = 10  # the actions that a target is the best of
    candidates: int = 100  # the actions that the policy picks the best of


@dataclass
class PLOFFConfig:
    """Its pseudometric reads `metric.*` and `model.embedding_size`."""

    metric_share: float = 0.2  # the metric trains first, for this many times offline.steps
    neighbours: int = 50  # the logged states, nearest under Ψ, whose actions are compared
    beta: float = 0.5  # the bonus falls as exp(−β × distance)
    actor_weight: float = 5.0  # of the bonus, in the actor's objective
    critic_weight: float = 1.0  # of the bonus, in the critic's target


@dataclass
class O2RLConfig:
    agents: int = 5  # CQL agents, each with its own actor and critics
    temperature: float = 5.0  # a row's priority is its density ratio to the power of 1 / this
    online_share: float = 0.5  # of the priority, that the whole budget's queries would begin with


@dataclass
class IQLearnConfig:
    weight: float = 0.05  # of the squared reward: the paper's temperature / 4α
    samples: int = 4  # on a box: actions behind a soft value, from the actor and from the uniform


@dataclass
class LSPIConfig:
    centres: int = 128  # of the radial basis, where the log's states do not recur


@dataclass
class LCBConfig:
    """`vi_lcb` and `q_lcb`."""

    confidence: float = 0.95  # that every value is at once a lower bound
    strength: float = 1.0  # times the penalty; below 1, the values are no longer bounds

"""A fit in the model, from start to verdict. It serves the offline phase and the online one."""

import copy

import torch
from torch import Tensor

from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.steps import Steps
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.acceptance import Trials, acting_on_cpu
from pgo2_lightning.queries.correction import Corrected
from pgo2_lightning.queries.final_fit import FinalFit
from pgo2_lightning.queries.improvement import ActorCritic
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.seeding import derive_seed, stream

_STARTS, _SHORTEST, _LONGEST = 48, 32, 200  # of the trials' rollouts
_IMITATED = 4096  # states from each pool
_IMITATION, _IMPROVEMENT = 0.2, 0.8  # the shares of the steps at which each stage ends


def trials_in(
    simulator: Simulator, logged: Steps, seed: int, elsewhere: Tensor | None = None
) -> Trials:
    """Episodes as long as the log's. Half begin `elsewhere`, if the system has begun there."""
    generator = stream(seed, "trials")
    steps = min(max(int(logged.age.max()) + 1, _SHORTEST), _LONGEST)
    pools = [episode_starts(logged, simulator.wide.lags)]
    pools += [] if elsewhere is None else [elsewhere]
    orders = [torch.randperm(max(len(pool), _STARTS), generator=generator) for pool in pools]
    starts = [p[o[: _STARTS // len(pools)] % len(p)] for p, o in zip(pools, orders, strict=True)]
    return Trials(simulator, torch.cat(starts), steps, generator)


def episode_starts(steps: Steps, lags: int) -> Tensor:
    """Each episode's first context with a whole history. A very long episode begins again."""
    first = steps.age % (5 * _LONGEST) == lags
    return steps.contexts[first if first.any() else steps.age == steps.age.min()]


class ModelFit(FinalFit):
    """μ imitates `offline` and is improved. Q's own part is then fitted around its best checkpoint.

    If the model is distrusted, the imitation serves as the anchor. Rollouts start in the log and at
    its episodes' starts, and likewise among any queries. It all runs on the CPU, and each rank
    takes the same steps.
    """

    def __init__(
        self,
        simulator: Simulator,
        modelling: Modelling,
        policy: ConcavePolicy,
        offline: ConcavePolicy,
        steps: int,
        history: int = 0,
        began_outside: bool = False,
    ) -> None:
        logged, lags = simulator.wide.steps(modelling.rows), simulator.wide.lags
        pools = [*2 * [logged.contexts], episode_starts(logged, lags)]
        if isinstance(simulator, Corrected):
            asked = simulator.asked
            whole = asked.contexts[asked.age >= min(lags, int(asked.age.max()))]
            pools = [*pools[1:], whole, episode_starts(asked, lags)]
        self.policy, self.steps, seed = copy.deepcopy(policy), steps, modelling.seed
        if (history := history or modelling.history) and not policy.lags:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(derive_seed(seed, "recall"))
                recall = self.policy.add_recall(history, simulator.layout.modelled)
            for name, buffer in recall.named_buffers():
                buffer.copy_(simulator.layout.get_buffer(name))
        self.trials = trials_in(simulator, logged, seed, pools[-1] if began_outside else None)
        horizon = modelling.config.horizon
        self.learner = learner = ActorCritic(self.policy, simulator, pools, horizon, seed)
        self.optimizer = learner.actor_adam
        self.imitated, self.improved = round(_IMITATION * steps), round(_IMPROVEMENT * steps)
        self.best = -torch.inf, copy.deepcopy(learner.policy.state_dict())
        self.contexts = torch.cat([pool[:: len(pool) // _IMITATED + 1] for pool in pools])
        with torch.no_grad():
            self.actions = acting_on_cpu(offline, simulator)(self.contexts)

    def step(self, step: int) -> Tensor:
        done, learner = step + 1, self.learner
        if done <= self.imitated:
            loss = learner.imitate(self.contexts, self.actions, done / self.imitated)
            if done == self.imitated and learner.simulator.distrust:
                learner.simulator.anchor = learner.frozen()
        elif done <= self.improved:
            count = self.improved - self.imitated
            loss = learner.improve((done - self.imitated) / count)
            if self.improved - done in (count // 2, count // 4, 0):
                self._checkpoint()
            if done == self.improved:
                learner.policy.load_state_dict(self.best[1])
        else:
            loss = learner.fit_q((done - self.improved) / (self.steps - self.improved))
        if done == self.steps:
            self.policy.load_state_dict(learner.policy.state_dict())
        return loss

    def _checkpoint(self) -> None:
        trial = self.trials.of(self.learner.act)
        if (score := float((trial.returns - trial.penalties - trial.costs).mean())) >= self.best[0]:
            self.best = score, copy.deepcopy(self.learner.policy.state_dict())

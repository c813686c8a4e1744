"""Train the walker's two policies with PPO (Schulman et al. 2017), on one core.

    python benchmarks/train_walker.py FOLDER [--seed 200]

FOLDER gets a checkpoint, from which the same command resumes, an iterate every ten rounds, and at
the end `walker2d_policies.npz`: the last iterate as the expert, and an early one as the behaviour.
"""

import argparse
import time
from importlib.resources import files
from pathlib import Path

import mujoco
import numpy as np
import torch
from mujoco.rollout import rollout
from torch import nn

from pgo2_lightning.files import replacing

WALKERS, STEPS, ROUNDS = 64, 128, 700  # a round is STEPS steps of every walker
EULER_ROUNDS = 500  # Euler's method is four times as fast as the benchmark's Runge-Kutta
BEHAVIOUR_ROUND = 80  # ten rounds later, a clone of its log already scores over 70
GAMMA, LAMBDA, CLIP, EPOCHS, BATCH, RATE, ENTROPY = 0.99, 0.95, 0.2, 5, 512, 6e-4, 0.002
REWARD_SCALE = 0.01
FRAME_SKIP, HORIZON = 4, 1000


class Walkers:
    """A state is (time, qpos, qvel).

    Half of the episodes start where some earlier iterate has been, so that the expert can take
    over from a worse policy.
    """

    def __init__(self, seed: int) -> None:
        path = files("gymnasium.envs.mujoco") / "assets" / "walker2d.xml"
        self.model = mujoco.MjModel.from_xml_path(str(path))
        self.data = mujoco.MjData(self.model)
        self.rng = np.random.default_rng(seed)
        self.visited = self.standing(WALKERS)
        self.states = self.standing(WALKERS)

    def standing(self, count: int) -> np.ndarray:
        pose = np.concatenate([self.model.qpos0, np.zeros(self.model.nv)])
        return np.c_[np.zeros(count), pose + self.rng.uniform(-5e-3, 5e-3, (count, len(pose)))]

    def observe(self) -> torch.Tensor:
        return torch.tensor(np.c_[self.states[:, 2:10], self.states[:, 10:].clip(-10, 10)]).float()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rewards, falls and timeouts."""
        before, dt = self.states, FRAME_SKIP * self.model.opt.timestep
        control = actions[:, None].repeat(FRAME_SKIP, axis=1).astype(float)
        self.states = after = rollout(self.model, self.data, before, control)[0][:, -1].copy()
        fell = ~((after[:, 2] > 0.8) & (after[:, 2] < 2) & (abs(after[:, 3]) < 1))
        rewards = (after[:, 1] - before[:, 1]) / dt + ~fell - 1e-3 * (actions**2).sum(1)
        return rewards, fell, after[:, 0] > (HORIZON - 0.5) * dt

    def restart(self, ended: np.ndarray) -> None:
        for index in np.flatnonzero(ended):
            revisit = self.rng.random() < 0.5
            self.states[index] = self.rng.choice(self.visited) if revisit else self.standing(1)[0]
            self.states[index, :2] = 0


def mlp(width: int, outputs: int) -> nn.Sequential:
    layers = nn.Linear(17, width), nn.Linear(width, width), nn.Linear(width, outputs)
    for layer, gain in zip(layers, (2**0.5, 2**0.5, 0.01), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = mlp(64, 6), mlp(96, 1)
        self.log_std = nn.Parameter(torch.full((6,), -0.7))
        self.mean = nn.Buffer(torch.tensor([1.25] + [0.0] * 16))
        self.square = nn.Buffer(self.mean**2 + torch.tensor([0.1] * 8 + [10.0] * 9))

    def spread(self) -> torch.Tensor:
        return (self.square - self.mean**2).sqrt()

    def standardise(self, observations: torch.Tensor) -> torch.Tensor:
        return (observations - self.mean) / self.spread()

    def log_density(self, inputs: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        errors = (actions - self.actor(inputs)) / self.log_std.exp()
        return -(errors**2 / 2 + self.log_std).sum(-1)

    @torch.no_grad()
    def arrays(self) -> dict[str, np.ndarray]:
        """The actor, with the standardisation folded into its first layer."""
        first, second, third = (part for part in self.actor if isinstance(part, nn.Linear))
        w0 = first.weight / self.spread()
        parts = {"w0": w0, "b0": first.bias - w0 @ self.mean, "w1": second.weight}
        parts |= {"b1": second.bias, "w2": third.weight, "b2": third.bias}
        return {k: v.numpy(force=True) for k, v in (parts | {"noise": self.log_std.exp()}).items()}


@torch.no_grad()
def collect(agent: Agent, walkers: Walkers) -> tuple[list[torch.Tensor], str]:
    """One round's observations, actions, advantages and value targets, and a line of progress."""
    rows = []
    for _ in range(STEPS):
        observations = walkers.observe()
        actions = agent.actor(agent.standardise(observations))
        actions += agent.log_std.exp() * torch.randn_like(actions)
        rewards, fell, timed_out = walkers.step(actions.clamp(-1, 1).numpy())
        outcome = map(torch.tensor, (rewards.astype(np.float32), fell, fell | timed_out))
        rows.append((observations, actions, walkers.observe(), *outcome))
        walkers.restart(fell | timed_out)
    walkers.visited = np.r_[walkers.visited, walkers.states]

    before, actions, after, reward, fallen, ended = map(torch.stack, zip(*rows, strict=True))
    value, next_value = (agent.critic(agent.standardise(x))[..., 0] for x in (before, after))
    advantage = REWARD_SCALE * reward + GAMMA * next_value * ~fallen - value
    for step in reversed(range(STEPS - 1)):
        advantage[step] += GAMMA * LAMBDA * ~ended[step] * advantage[step + 1]
    progress = f"reward a step {reward.mean():.2f}, falls {fallen.sum()}"
    return [x.flatten(0, 1) for x in (before, actions, advantage, advantage + value)], progress


def improve(agent: Agent, optimiser: torch.optim.Optimizer, batch: list[torch.Tensor]) -> None:
    observations, actions, advantages, targets = batch
    inputs = agent.standardise(observations)
    advantages = (advantages - advantages.mean()) / advantages.std()
    old = agent.log_density(inputs, actions).detach()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(inputs)).split(BATCH):
            ratio = (agent.log_density(inputs[rows], actions[rows]) - old[rows]).exp()
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            gain = torch.minimum(ratio * advantages[rows], clipped * advantages[rows]).mean()
            error = (agent.critic(inputs[rows])[:, 0] - targets[rows]).square().mean()
            optimiser.zero_grad()
            (error - gain - ENTROPY * agent.log_std.sum()).backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 1.0, foreach=True)
            optimiser.step()


def train(folder: Path, seed: int, rounds: int = ROUNDS) -> None:
    torch.manual_seed(seed)
    agent, walkers, done = Agent(), Walkers(seed), 0
    optimiser = torch.optim.Adam(agent.parameters(), eps=1e-5, fused=True)
    checkpoint = folder / f"seed{seed}.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        agent.load_state_dict(saved["agent"])
        optimiser.load_state_dict(saved["optimiser"])
        torch.set_rng_state(saved["torch"])
        walkers.rng.bit_generator.state, done = saved["numpy"], saved["done"]
        walkers.states, walkers.visited = saved["states"].numpy(), saved["visited"].numpy()
    integrators = mujoco.mjtIntegrator
    while done < rounds:
        rough = done < EULER_ROUNDS
        walkers.model.opt.integrator = integrators.mjINT_EULER if rough else integrators.mjINT_RK4
        optimiser.param_groups[0]["lr"] = RATE * (1 - done / ROUNDS)
        batch, progress = collect(agent, walkers)
        improve(agent, optimiser, batch)
        done += 1
        agent.mean.lerp_(batch[0].mean(0), 1 / (done + 1))
        agent.square.lerp_(batch[0].square().mean(0), 1 / (done + 1))
        if done % 10 == 0 or done == rounds:
            print(f"Round {done}: {progress}, CPU {time.process_time():.0f} s", flush=True)
            np.savez(folder / f"seed{seed}-round{done}.npz", allow_pickle=False, **agent.arrays())
            saved = {"agent": agent.state_dict(), "optimiser": optimiser.state_dict(), "done": done}
            saved |= {"torch": torch.get_rng_state(), "numpy": walkers.rng.bit_generator.state}
            saved |= {part: torch.tensor(getattr(walkers, part)) for part in ("states", "visited")}
            with replacing(checkpoint) as draft:
                torch.save(saved, draft)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=200)
    arguments = parser.parse_args()
    folder, seed = arguments.folder, arguments.seed
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    train(folder, seed)
    policies = {"format": np.array(1)}
    for name, done in (("expert", ROUNDS), ("behaviour", BEHAVIOUR_ROUND)):
        with np.load(folder / f"seed{seed}-round{done}.npz") as iterate:
            policies |= {f"{name}_{part}": array for part, array in iterate.items()}
    np.savez(folder / "walker2d_policies.npz", allow_pickle=False, **policies)


if __name__ == "__main__":
    main()

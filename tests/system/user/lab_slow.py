"""A real try that takes long, and ranks whose torch would not wait for it."""

import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import gymnasium as gym
from lab_envs import Tank
from lightning import Callback


class SlowTank(Tank):
    def __init__(self, kill=False):
        super().__init__()
        self.kill = kill

    def step(self, action):
        if self.kill:
            os.kill(int(Path("pid-1").read_text()), signal.SIGKILL)
        time.sleep(0.5 if self.kill else 3)
        return super().step(action)


class Pid(Callback):
    def setup(self, trainer, module, stage):
        Path(f"pid-{trainer.global_rank}").write_text(str(os.getpid()))


def run_as_impatient_rank(*arguments):
    from lab_process import run_as_rank
    from torch.distributed import distributed_c10d

    assert distributed_c10d.default_pg_timeout == timedelta(minutes=30)
    distributed_c10d.default_pg_timeout = timedelta(seconds=2)
    run_as_rank(*arguments)


gym.register("SlowTank-v0", SlowTank)

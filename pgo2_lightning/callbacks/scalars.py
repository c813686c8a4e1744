"""Metrics that come seldom, or on a step axis of their own."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer


def write_scalars(trainer: Trainer, metrics: Mapping[str, Any], step: int) -> None:
    """To the loggers and `callback_metrics`, once: `self.log` would repeat them at each write."""
    known = {name: float(value) for name, value in metrics.items() if value is not None}
    trainer.callback_metrics.update({name: torch.tensor(x) for name, x in known.items()})
    for logger in trainer.loggers:
        logger.log_metrics(known, step)

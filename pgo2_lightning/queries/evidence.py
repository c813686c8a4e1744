"""Whether a regression on the queries shows that the action matters."""

import math
from typing import NamedTuple

from pgo2_lightning.queries.gaussian_process import GaussianProcess

NATS = 7.0  # by which the action terms must lower the leave-one-out error


class Evidence(NamedTuple):
    doubt: str | None
    figures: dict[str, float]

    @classmethod
    def of(cls, model: GaussianProcess, null: GaussianProcess, unit: float) -> "Evidence":
        error, null_error = (unit * each.leave_one_out_error() for each in (model, null))
        doubt = (
            "the queries give no clear sign that other actions are better: their leave-one-out "
            f"error is {error:.3g} with a correction and {null_error:.3g} without"
        )
        trusted = error < null_error * math.exp(-NATS / len(model.targets))
        return cls(None if trusted else doubt, {"loo_error": error, "loo_error_null": null_error})

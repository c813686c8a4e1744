"""Small linear fits, by which a log's order is put to the test."""

import numpy as np


def standardised(values: np.ndarray) -> np.ndarray:
    """The columns that vary, at unit variance, with their tails and bad cells pulled in."""
    values = np.nan_to_num(values).astype(np.float64)
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    values = values.clip(2 * low - high, 2 * high - low)[:, high > low]
    return (values - values.mean(0)) / values.std(0)


def residual_variance(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What least squares leaves of each standardised target. Rounding sets a floor."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    gram = inputs.T @ inputs + 1e-8 * len(inputs) * np.eye(inputs.shape[1])
    residuals = targets - inputs @ np.linalg.solve(gram, inputs.T @ targets)
    return np.square(residuals).sum(0) / (len(inputs) - inputs.shape[1]) + 1e-6

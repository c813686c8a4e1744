from dataclasses import dataclass


@dataclass
class ReportConfig:
    """What a run shows as it goes."""

    every: int = 50  # updates between points on TensorBoard's loss curves
    progress: bool = True  # progress bars
    plots: bool = True  # pictures, in TensorBoard and in the run's plots/

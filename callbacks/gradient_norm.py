"""python train.py callbacks.norm=callbacks.gradient_norm.GradientNorm"""

from lightning import Callback, LightningModule, Trainer
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer


class GradientNorm(Callback):
    """Logs the norm of each optimizer's gradient in the offline phase."""

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        if gradients := [weight.grad for weight in weights if weight.grad is not None]:
            number = trainer.optimizers.index(optimizer)
            pl_module.log(f"gradient/norm_{number}", get_total_norm(gradients))

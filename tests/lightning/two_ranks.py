"""A user's script, which Lightning starts again for the second rank."""

import lightning as L
import torch
from test_own_trainer import ReversedValve

import pgo2_lightning as pgo2


class Rows(L.Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        found["rows"] = batch.stack.rows


found, env = {}, ReversedValve()
data = pgo2.OfflineDataModule(pgo2.load_transitions("log.csv"), action_low=0, action_high=100)
for method in (pgo2.PGO2, pgo2.TD3BC):
    asker = pgo2.OnlineQueries(env, 3, "journal.json")
    model = method(data.spec, width=16, batch_size=16, target_period=4, fit_steps=5)
    callbacks = [Rows(), pgo2.ActionSolver(), asker]
    trainer = L.Trainer(accelerator="cpu", devices=2, max_steps=8, callbacks=callbacks)
    trainer.fit(model, data)
    trainer.save_checkpoint(f"{method.__name__}.ckpt")
    found[method.__name__] = [model.state_dict(), asker.policy.state_dict()]
torch.save(found | {"steps": env.steps}, f"rank-{trainer.global_rank}.pt")

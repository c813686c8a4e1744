"""python train.py callbacks.keep=callbacks.snapshots.PolicySnapshots callbacks.keep.every=500"""

from pgo2_lightning.callbacks.snapshots import PolicySnapshots

__all__ = ["PolicySnapshots"]

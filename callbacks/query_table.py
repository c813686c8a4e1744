"""python train.py callbacks.table=callbacks.query_table.QueryTable"""

from pgo2_lightning.callbacks.query_table import QueryTable

__all__ = ["QueryTable"]

"""From rows as their file has them, to the wanted steps in time order."""

import numpy as np

from pgo2_lightning.data.boundaries import translate_flags
from pgo2_lightning.data.columns import listing
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.ordering import order_rows
from pgo2_lightning.data.resampling import pivot, resample
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.selection import holds, keep_rows
from pgo2_lightning.data.words import code_ids, code_words
from pgo2_lightning.errors import UserError

NO_REWARD = "The log has no reward, so every reward is 0."


def arrange(rows: Rows, config: DataConfig, rewardless: bool = False) -> Rows:
    long = "tag" in rows.ids
    rows = as_columns(rows, config)
    _settle_reward(rows, config, rewardless)
    if long:
        return rows
    translate_flags(rows)
    order_rows(rows, config)
    if rows.unused:
        rows.notes.append(f"Not used: {listing(rows.unused)}.")
    if config.resample is not None:
        return resample(rows, config)
    if config.where is not None:
        keep_rows(rows, config, holds(rows, config))
        del rows.values["where"]
    return rows


def as_columns(rows: Rows, config: DataConfig) -> Rows:
    """With ids and categories as codes, and a long table's tags as columns."""
    if not len(rows):
        raise UserError(f"{rows.source} is empty: it has no rows of data.")
    if "episode" in rows.ids:
        rows.episodes = code_ids(rows.ids.pop("episode"))[0]
    if "tag" in rows.ids:
        return pivot(rows, config)
    code_words(rows)
    return rows


def _settle_reward(rows: Rows, config: DataConfig, rewardless: bool) -> None:
    """Zeros stand in for a reward that the log lacks, or that a formula will give."""
    if config.reward is None and "reward" in rows.values:
        return
    if config.reward is None:
        if not rewardless:
            others = f" Not used so far: {listing(rows.unused)}." if rows.unused else ""
            raise UserError(
                f"{rows.source} has no column for the reward.{others} Name yours with "
                "data.columns.reward=NAME, or state the goal as a formula, such as "
                "data.reward='-abs(next_temp - 60)'. To learn from the logged actions alone, use "
                "algo=iq_learn or algo=bc."
            )
        rows.notes.append(NO_REWARD)
    idle = np.isnan(rows.values["actions"]).all(axis=1, keepdims=True)
    rows.values["reward"] = np.where(idle, np.float32(np.nan), np.float32(0))
    rows.names["reward"] = ("reward",)

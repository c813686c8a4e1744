"""The `data.*` settings."""

from dataclasses import dataclass, field

# As `data.columns.time`: each row follows the one above it, whatever the log suggests.
AS_LISTED = "none"


@dataclass
class ColumnsConfig:
    """Which columns, or which arrays of a file, play each part. Unset ones are found by name."""

    observations: list[str] | None = None  # `*` is a wildcard: [level,temp_*]
    actions: list[str] | None = None  # in the order of the action bounds
    reward: str | None = None  # the reward's column
    next_observations: list[str] | None = None  # one for each observation; else the next row's
    terminated: str | None = None  # true where nothing more can happen
    truncated: str | None = None  # true where an episode was cut short, as by a time limit
    episode: str | None = None  # a number or a name that changes with each episode
    time: str | None = None  # dates or numbers that order the rows; none: trust the file's order


@dataclass
class DataConfig:
    path: str | None = None  # a file, a Minari folder or id, or a D4RL name
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    drop_bad_rows: bool = False  # drop and count rows with NaN, text or an action out of bounds
    keep_outliers: bool = False  # take lone spikes, and codes such as -999, as real values
    interleaved: bool = False  # the rows of several episodes are mixed, each in time order
    separator: str | None = None  # comma, semicolon, tab or one character; unset: from the header
    decimal: str | None = None  # point or comma; unset: from the numbers
    encoding: str = "utf-8-sig"  # of a CSV or TSV file; this one is UTF-8, with or without a BOM

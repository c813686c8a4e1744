"""The `data.*` settings."""

from dataclasses import dataclass, field

from pgo2_lightning.trust import Code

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
    tag: str | None = None  # of a long table, whose rows are single readings: what was read
    value: str | None = None  # of a long table: the reading


@dataclass
class DataConfig:
    path: str | None = None  # a file, [a.csv,b.csv], a glob, a folder, a Minari id or a D4RL name
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    reward: str | None = None  # a formula, such as -abs(next_temp - 60); it replaces any column
    where: str | None = None  # keep only the rows where this holds, such as Mode == "AUTO"
    resample: str | None = None  # one row for each period, such as 30s or 1min, or auto
    timezone: str | None = None  # of times that state none, such as Europe/Berlin
    day_first: bool | None = None  # whether 02/03 is in March; unset: from the dates
    drop_bad_rows: bool = False  # drop and count rows with NaN, text or an action out of bounds
    keep_outliers: bool = False  # take lone spikes, and codes such as -999, as real values
    interleaved: bool = False  # the rows of several episodes are mixed, each in time order
    separator: str | None = None  # comma, semicolon, tab or one character; unset: from the header
    decimal: str | None = None  # point or comma; unset: from the numbers
    encoding: str | None = None  # of a text file; unset: UTF-8, UTF-16 with a BOM, or cp1252
    sheet: str | None = None  # of a workbook; unset: every sheet that has the columns
    reader: str | None = None  # for another format: module.function, from a path to a DataFrame

    def reader_code(self) -> Code | None:
        """Trusted for one path only: a reader that unpickles would run whatever a run named."""
        return None if self.reader is None else Code(self.reader, {"path": self.path})

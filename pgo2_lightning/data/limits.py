"""How large a log may be. Readers check a file's declared shapes before they allocate."""

from pgo2_lightning.errors import UserError

MAX_ROWS = 200_000_000
MAX_READINGS = 100_000_000  # the rows of a long table, each of which has its own time
MAX_COLUMNS = 200_000
MAX_CELLS = 2**32  # 16 GiB of float32
MAX_TEXT_BYTES = 64 * 2**30
MAX_LINE_CHARACTERS = 2**24
MAX_WORKBOOK_BYTES = 2 * 2**30  # unpacked
MAX_FILES = 10_000
MAX_CATEGORIES = 100  # in one column
MAX_CODED_ACTIONS = 1_000  # combinations of several columns' values


def check_size(source: str, rows: int, columns: int, long: bool = False) -> None:
    for count, limit, unit in (
        (rows, MAX_READINGS, "readings") if long else (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "numbers"),
    ):
        if count > limit:
            raise UserError(
                f"{source} is too large: it holds {count:,} {unit}, and the limit is {limit:,}. "
                "Use a part of it."
            )


def check_bytes(source: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{source} is too large: it has {size:,} bytes, and the limit is {limit:,}. "
            "Use a part of it."
        )

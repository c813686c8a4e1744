"""Excel workbooks. Each sheet is read as the text table that it shows."""

import csv
import io
from pathlib import Path
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineWorkbook

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.joining import join_files
from pgo2_lightning.data.limits import MAX_WORKBOOK_BYTES, check_bytes
from pgo2_lightning.data.readers.damage import refusing_damage
from pgo2_lightning.data.readers.records import read_header
from pgo2_lightning.data.readers.text import read_table
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError, unknown_name


def read_workbook(path: Path, config: DataConfig) -> Rows:
    """`config.sheet`, or else every sheet that has the columns."""
    sheets, passed = [], {}
    with refusing_damage(path, "an Excel workbook", CalamineError):
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_bytes(f"{path}, unpacked,", size, MAX_WORKBOOK_BYTES)
        with CalamineWorkbook.from_path(path) as book:
            if config.sheet is not None and config.sheet not in book.sheet_names:
                raise UserError(f"{path}: {unknown_name('sheet', config.sheet, book.sheet_names)}")
            for name in book.sheet_names if config.sheet is None else [config.sheet]:
                source = f"{path}, sheet {name}" if len(book.sheet_names) > 1 else str(path)
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                text = as_text(sheet.to_python(skip_empty_area=False))
                try:
                    header = read_header(text, config, source, ",")
                except UserError as error:
                    passed[name] = text.seek(0, io.SEEK_END), error
                    continue
                sheets.append(read_table(text, header, config, source))
    if not sheets:
        raise max(passed.values(), key=lambda failure: failure[0])[1]
    rows = join_files(sheets, str(path))
    rows.notes += [f"Sheet {name!r} lacks the columns, and was passed over." for name in passed]
    return rows


def as_text(cells: list[list]) -> io.StringIO:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(cells)
    text.seek(0)
    return text

"""What MkDocs adds to the pages: the README as the home page, and the config's keys."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_README = Path(__file__).parents[1] / "README.md"
_LOCAL_LINK = re.compile(r"(?<=\]\()(?!\w+:|#)[^)]+")
_KEYS = "<!-- keys -->"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The README's links are made relative to docs/, so that the build checks them too."""
    readme = _README.read_text(encoding="utf-8")
    home = _LOCAL_LINK.sub(lambda link: posixpath.relpath(link[0], "docs"), readme)
    files.append(File.generated(config, "index.md", content=home))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    if _KEYS not in markdown.splitlines():
        return markdown
    from pgo2_lightning.runs import reference

    return markdown.replace(_KEYS, reference.markdown())

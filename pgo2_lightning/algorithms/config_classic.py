"""The settings and presets of the linear and the tabular methods."""

from pgo2_lightning.algorithms.entry import Entry

CLASSIC: dict[str, Entry] = {}

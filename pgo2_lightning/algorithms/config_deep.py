"""The settings and presets of the methods that d3rlpy also has."""

from pgo2_lightning.algorithms.entry import Entry, baseline

CLONING = baseline({"offline.lr": 1e-3})

DEEP: dict[str, Entry] = {
    "bc": Entry("bc:BC", "bc:BC", CLONING, {"model.width": 256}, queries="nothing"),
}

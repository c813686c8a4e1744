import gc
import os

import pytest

# Before torch loads, and inherited by every process that a test starts.
os.environ["OMP_NUM_THREADS"] = "1"
# A full collection walks every object of torch and Lightning, so the default's are too frequent.
gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_trust(tmp_path_factory):
    os.environ["PGO2_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PGO2_TRUST"] = str(tmp_path_factory.mktemp("trust"))


def pytest_collection_modifyitems(items):
    """The folders with long files go first, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name not in ("benchmark", "campaign", "system"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")

import os
from pathlib import Path

import numpy as np
import pytest

FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")


@pytest.fixture(autouse=True)
def private_caches(tmp_path, monkeypatch):
    """No test touches the user's datasets, and none can download unless it starts a server."""
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path / "d4rl"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("PGO2_D4RL_URL", (tmp_path / "no-server").as_uri())


@pytest.fixture
def real_logs():
    folder = os.environ.get("PGO2_TEST_DATA")
    if not folder:
        pytest.skip("PGO2_TEST_DATA does not name the folder of real logs")
    return Path(folder)


@pytest.fixture
def assert_same():
    def check(log, expected):
        for field in FIELDS:
            np.testing.assert_array_equal(
                getattr(log, field), getattr(expected, field), err_msg=field, strict=True
            )

    return check


@pytest.fixture
def table(tmp_path):
    def write(text, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return write

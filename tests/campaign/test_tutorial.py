import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_tutorial_runs_as_written_and_follows_the_fouling(tmp_path):
    for package in ("onnxruntime", "onnxscript"):
        pytest.importorskip(package)
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    script = "".join(
        code if language == "sh" else f"python - <<'END'\n{code}END\n"
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page, re.M | re.S)
    )
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "Update from april.csv accepted" in done.stdout
    assert re.search(r"changed, since about 2026-04-1(0 2[23]|1 0[01]):", done.stdout)
    assert re.search(r"TV101 has 0\.7[3-7] of its old effect on TT101", done.stdout)
    assert "TT101" in (tmp_path / "report.html").read_text(encoding="utf-8")
    miss = re.search(r"([\d.]+) degrees from the setpoint", done.stdout)
    assert float(miss[1]) < 1  # the PI loop misses by over 2

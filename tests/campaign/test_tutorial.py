import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_tutorial_runs_as_written_and_adapting_helps(tmp_path):
    for package in ("onnxruntime", "onnxscript"):
        pytest.importorskip(package)
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    script = "".join(
        code if language == "bash" else f"python - <<'END'\n{code}END\n"
        for language, code in re.findall(r"^```(bash|python)\n(.*?)^```", page, re.M | re.S)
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
    assert "reward -30.9" in done.stdout
    assert "Update from 40 queries accepted" in done.stdout
    assert re.search(r"valve has 0\.(59|6[01]) of its old effect on level", done.stdout)
    misses = dict(re.findall(r"(\w+): ([\d.]+) mm from the target", done.stdout))
    assert float(misses["adapted"]) < 0.75 * float(misses["offline"])

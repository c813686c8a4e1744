"""What a log's name stands for: a list, a glob, a D4RL file or a local Minari dataset.

We read D4RL's files ourselves, because the `d4rl` package does not import beside current Gymnasium.
"""

import glob
import os
import re
import shutil
from difflib import get_close_matches
from http.client import HTTPException
from itertools import product
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

from pgo2_lightning.errors import UserError
from pgo2_lightning.files import replacing

_D4RL_URL = "http://rail.eecs.berkeley.edu/datasets/offline_rl"


def expand(name: str) -> list[str]:
    """Each member of `[a.csv,b.csv]`, and each match of a glob. Any other name stands as it is."""
    if os.path.lexists(path := Path(name).expanduser()):
        return [str(path)]
    if name.startswith("[") and name.endswith("]"):
        pieces = [piece.strip(" '\"") for piece in name[1:-1].split(",")]
        return [found for piece in pieces if piece for found in expand(piece)]
    if not set(name) & set("*?["):
        return [name]
    found = glob.glob(str(path), recursive=True)  # noqa: PTH207 (it may be absolute)
    return sorted((file for file in found if not Path(file).name.startswith("~$")), key=natural)


def natural(name: object) -> list[str | int]:
    """part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", str(name))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def d4rl_files() -> dict[str, str]:
    """Each D4RL name, and its file's place on D4RL's server."""
    files = {
        "maze2d-open-v0": "maze2d/maze2d-open-sparse",
        "maze2d-open-dense-v0": "maze2d/maze2d-open-dense",
        "kitchen-complete-v0": "kitchen/mini_kitchen_microwave_kettle_light_slider-v0",
        "kitchen-partial-v0": "kitchen/kitchen_microwave_kettle_light_slider-v0",
        "kitchen-mixed-v0": "kitchen/kitchen_microwave_kettle_bottomburner_light-v0",
    }
    for maze in ("umaze", "medium", "large"):
        files[f"maze2d-{maze}-v1"] = f"maze2d/maze2d-{maze}-sparse-v1"
        files[f"maze2d-{maze}-dense-v1"] = f"maze2d/maze2d-{maze}-dense-v1"
    for body, quality, version in product(
        ("ant", "halfcheetah", "hopper", "walker2d"),
        ("random", "medium", "expert", "medium-replay", "full-replay", "medium-expert"),
        ("v1", "v2"),
    ):
        stem = f"{body}_{quality.replace('-', '_')}-{version}"
        files[f"{body}-{quality}-{version}"] = f"gym_mujoco_{version}/{stem}"
    for hand, quality in product(
        ("door", "hammer", "pen", "relocate"), ("human", "cloned", "expert")
    ):
        files[f"{hand}-{quality}-v1"] = f"hand_dapg_v1/{hand}-{quality}-v1"
    for name, maze, starts, goals in (
        ("umaze", "u", False, False),
        ("umaze-diverse", "u", True, True),
        ("medium-play", "big", True, False),
        ("medium-diverse", "big", True, True),
        ("large-play", "hardest", True, False),
        ("large-diverse", "hardest", True, True),
    ):
        stem = f"Ant_maze_{maze}-maze_noisy_multistart_{starts}_multigoal_{goals}_sparse_fixed"
        files[f"antmaze-{name}-v2"] = f"ant_maze_v2/{stem}"
    return {name: f"{place}.hdf5" for name, place in files.items()}


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def find_dataset(name: str) -> Path:
    """The file or folder of that name. A missing D4RL file is fetched into D4RL's own cache."""
    if os.path.lexists(path := Path(name).expanduser()):
        return path
    files = d4rl_files()
    if name in files:
        cache = Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()
        path = cache / Path(files[name]).name
        if not path.exists():
            server = os.environ.get("PGO2_D4RL_URL") or _D4RL_URL
            _download(f"{server.rstrip('/')}/{files[name]}", path)
        return path
    if not re.fullmatch(r"[\w-][\w/-]*-v\d+", name):
        raise UserError(f"{name} does not exist.")
    root = minari_root()
    if (root / name).is_dir():
        return root / name
    hint = "".join(f" Did you mean '{near}'?" for near in get_close_matches(name, files, n=1))
    raise UserError(
        f"{name} is not a file, a known D4RL name or a Minari dataset in {root}.{hint} "
        "Fetch a published Minari dataset with `minari download` first."
    )


def _download(url: str, path: Path) -> None:
    import h5py
    from tqdm import tqdm

    try:
        with urlopen(url, timeout=60) as response, replacing(path) as draft:
            size = int(response.headers.get("Content-Length", 0)) or None
            with (
                draft.open("wb") as file,
                tqdm.wrapattr(file, "write", total=size, desc=path.name) as counting,
            ):
                shutil.copyfileobj(response, counting, 2**20)
            if size not in (None, draft.stat().st_size):
                raise URLError(f"only {draft.stat().st_size:,} of {size:,} bytes arrived")
            # HDF5 records its own length, so this catches a cut file as well as an error page.
            h5py.File(draft, "r").close()
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(
            f"Could not download {url}: {getattr(error, 'reason', error)}. Try again, put the file "
            f"at {path} yourself, or name a mirror in the environment variable PGO2_D4RL_URL."
        ) from error

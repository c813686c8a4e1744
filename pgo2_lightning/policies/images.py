"""A log's images on the training device, each frame once and as it was logged."""

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.frames import FrameStacks
from pgo2_lightning.data.transitions import Transitions


class Images:
    """Stacks the frames of the rows that are asked for."""

    def __init__(self, frames: Tensor, places: Tensor) -> None:
        self.frames, self.places = frames, places

    def __getitem__(self, rows: Tensor) -> Tensor:
        # On a CPU, plain indexing copies a byte at a time, and `index_select` a frame at a time.
        places = self.places[rows]
        frames = self.frames.index_select(0, places.flatten().to(self.frames.device))
        return frames.unflatten(0, places.shape).to(places.device)


def images_of(log: Transitions, device: torch.device) -> tuple[Images, Images]:
    """Its observations and its next observations."""
    now, after = (
        column if isinstance(column, FrameStacks) else FrameStacks(column, np.arange(len(log)))
        for column in (log.observations, log.next_observations)
    )
    frames = _stored(now.frames, device)
    following = frames if after.frames is now.frames else _stored(after.frames, device)
    return (
        Images(frames, torch.tensor(now.places, device=device)),
        Images(following, torch.tensor(after.places, device=device)),
    )


def _stored(frames: np.ndarray, device: torch.device) -> Tensor:
    """Frames that would leave a GPU too little room to train stay on the host."""
    shared = torch.from_numpy(np.require(frames, requirements=["C", "W"]))
    crowded = device.type == "cuda" and frames.nbytes > torch.cuda.mem_get_info(device)[0] / 2
    return shared if crowded else shared.to(device)

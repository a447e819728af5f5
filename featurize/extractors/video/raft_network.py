"""torchvision's RAFT as a network with one input and one output."""

import math

import torch
from torch import nn
from torch.nn import functional
from torchvision import models
from torchvision.models.optical_flow.raft import CorrBlock

from featurize.engines.footprint import MAX_GRIDS, MAX_VALUES


class PairFlow(nn.Module):
    """From pairs of frames in [-1, 1], (batch, 3, 2, height, width), to fields, (batch, 2, height, width)."""

    def __init__(self, model: str, iterations: int) -> None:
        super().__init__()
        self.raft = models.get_model(model)
        self.raft.corr_block = BandedCorrelation(self.raft.corr_block.num_levels, self.raft.corr_block.radius)
        self.iterations = iterations

    def forward(self, pairs: torch.Tensor) -> torch.Tensor:
        earlier, later = pairs.unbind(dim=2)
        try:
            return self.raft(earlier, later, num_flow_updates=self.iterations)[-1]
        finally:
            self.raft.corr_block.bands = []  # gigabytes for large pictures, which the next batch needs


class BandedCorrelation(nn.Module):
    """RAFT's correlation pyramid, in bands of the earlier picture's rows.

    Each position has a map of its likeness to all positions of the later picture. From about 1728x1728 pixels on,
    one pair has more such values, and then more maps, than a card's kernels take. Smaller pictures are one band.
    """

    def __init__(self, levels: int, radius: int) -> None:
        super().__init__()
        self.levels = levels
        self.radius = radius
        self.rows_per_band = 1
        self.bands: list[CorrBlock] = []

    def build_pyramid(self, earlier: torch.Tensor, later: torch.Tensor) -> None:
        """Both are (batch, channels, height, width)."""
        _, channels, height, width = later.shape
        positions_per_band = min(MAX_GRIDS, MAX_VALUES // (height * width))
        self.rows_per_band = positions_per_band // width
        self.bands = []
        for rows in earlier.split(self.rows_per_band, dim=2):
            likeness = rows.flatten(2).mT @ later.flatten(2) / math.sqrt(channels)
            pyramid = [likeness.reshape(-1, 1, height, width)]
            while len(pyramid) < self.levels:
                pyramid.append(functional.avg_pool2d(pyramid[-1], 2))
            band = CorrBlock(num_levels=self.levels, radius=self.radius)
            band.corr_pyramid = pyramid
            self.bands.append(band)

    def index_pyramid(self, centroids_coords: torch.Tensor) -> torch.Tensor:
        """The likeness around the place to which each position is thought to move, (batch, 2, height, width)."""
        places = centroids_coords.split(self.rows_per_band, dim=2)
        return torch.cat([band.index_pyramid(own) for band, own in zip(self.bands, places)], dim=2)

"""Bootstrap confidence intervals of statistics of one or more samples."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

CONFIDENCE_LEVEL = 0.95
NUM_RESAMPLES = 1000
MIN_SAMPLE_SIZE = 8  # the percentile interval of a smaller sample is far too narrow


class Estimate(NamedTuple):
    """A statistic, and its first-order dependence on each observation.

    Attributes:
        value: The statistic.
        influences: For each independent sample, the influence function at its observations [N].
            A resample changes `value` by about their mean, and exactly so for a mean. This avoids
            recomputing a Fréchet distance for each resample, and the bias of duplicates in it.
    """

    value: float
    influences: tuple[Tensor, ...] = ()

    @classmethod
    def from_mean(cls, observations: Tensor) -> Estimate:
        """Estimate the mean of `observations` [N]."""
        observations = observations.cpu().double()
        return cls(float(observations.mean()), (observations,))

    def compute_interval(self) -> tuple[float, float] | None:
        """Return the percentile interval at CONFIDENCE_LEVEL, or None with too few observations."""
        if not self.influences or min(map(len, self.influences)) < MIN_SAMPLE_SIZE:
            return None
        rng = np.random.default_rng(0)
        replicates = np.full(NUM_RESAMPLES, self.value)
        for influence in self.influences:
            centered = (influence - influence.mean()).cpu().numpy()
            replicates += [rng.choice(centered, len(centered)).mean() for _ in range(NUM_RESAMPLES)]
        tail = (1 - CONFIDENCE_LEVEL) / 2
        low, high = np.quantile(replicates, [tail, 1 - tail]).tolist()
        return low, high

"""The limits of a training command, and the progress that its schedules are functions of."""

import math
from dataclasses import dataclass

LR_DECAY_AMOUNT = 0.9  # fraction of the learning rates that the decay removes


@dataclass(frozen=True)
class TrainingLimits:
    """Where a training command stops.

    Attributes:
        kimg: Total for the run, in thousands of images.
        minutes: Wall-clock duration of this command.
    """

    kimg: float = math.inf
    minutes: float = math.inf

    def compute_schedule_progress(
        self, kimg: float, training_seconds: float, elapsed_seconds: float
    ) -> float:
        """Return the completed fraction of the whole run, which includes earlier commands.

        With a kimg limit, this does not depend on any clock. The time limit then only interrupts
        the run, and resuming to the same limit is exact.

        Args:
            kimg: The run's total so far.
            training_seconds: Time that the run has spent in steps, over all commands.
            elapsed_seconds: Wall-clock time since this command started training.
        """
        if math.isfinite(self.kimg):
            return compute_ramp(kimg, 0, self.kimg)
        remaining_seconds = 60 * self.minutes - elapsed_seconds
        return compute_ramp(training_seconds, 0, training_seconds + remaining_seconds)


def compute_ramp(value: float, start: float, end: float) -> float:
    """Return 0 before `start` and 1 from `end` on, and interpolate linearly between them."""
    if value >= end:
        return 1.0
    return 0.0 if value <= start else (value - start) / (end - start)


def compute_lr_decay(value: float, start: float, end: float) -> float:
    """Return the factor on the learning rates, which falls linearly from `start` to `end`."""
    return 1 - LR_DECAY_AMOUNT * compute_ramp(value, start, end)

"""The interface between the training loop and a model family: its phases and its state."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rayshift.config.training import ObjectiveConfig
from rayshift.core import Camera, Generator, RenderOptions
from rayshift.errors import InvalidInputError
from rayshift.models import AnyDiscriminator
from rayshift.models.stylegan.discriminator import Discriminator
from rayshift.runtime.cuda_graphs import CudaGraphRunner
from rayshift.training.hooks import GeneratorBatch, GeneratorLoss
from rayshift.training.schedule import compute_lr_decay, compute_ramp

MIN_EMA_HALF_LIFE = 1e-8  # prevents a division by zero at step 0 of an EMA ramp-up


@dataclass(frozen=True)
class ObjectiveOptions:
    """The parts of a run that all objectives take, besides their `recipe` settings.

    Attributes:
        compute_dtype: Dtype of the heavy layers during training. Weights stay float32.
        compile_backend: The `torch.compile` backend of the main phases, or None for eager mode.
        use_fast_kernels: Whether the phases run with cuDNN's autotuner and TF32.
        is_distributed: Whether gradients are averaged over several processes.
        generator_warmup: Steps (start, end) between which the generator's learning rate rises
            from 0. Before `start`, only the discriminator trains.
        generator_losses: Extra losses of the generator, by log key.
    """

    compute_dtype: torch.dtype = torch.float32
    compile_backend: str | None = None
    use_fast_kernels: bool = False
    is_distributed: bool = False
    generator_warmup: tuple[int, int] = (0, 0)
    generator_losses: Mapping[str, GeneratorLoss] = field(default_factory=dict)


@dataclass(frozen=True)
class FakeBatch:
    """Detached results of the generator phase, which later phases of the same step reuse."""

    images: Tensor | None = None  # [N, 3, H, W]; None unless `recipe.reuse_fakes` is set
    labels: Tensor | None = None  # [N, L]: discriminator labels that `Batch.camera` does not give
    features: tuple[tuple[Tensor, ...], ...] = ()  # the maps of each feature discriminator


@dataclass(frozen=True)
class Batch:
    """One micro-batch of one process."""

    reals: Tensor  # [N, 3, R, R] in [-1, 1]
    camera: Camera  # the N cameras of `reals`
    fakes: FakeBatch | None = None  # from the latest phase of this step that returned any


class PhaseOutput(NamedTuple):
    """The result of a phase for one micro-batch."""

    loss: Tensor  # scalar
    fakes: FakeBatch | None = None  # becomes `Batch.fakes` in the following phases


@dataclass(frozen=True)
class TrainingPhase:
    """One optimizer step within a training step."""

    name: str  # an identifier that is unique within the objective
    module: nn.Module  # the only module that receives gradients
    optimizer: Optimizer
    compute_loss: Callable[[Batch], PhaseOutput]
    interval: int = 1  # lazy regularization: run every `interval` steps, with the loss scaled by it


class GANObjective(nn.Module, ABC):
    """The networks, optimizers and losses of a run, with all state needed to resume it exactly.

    Submodule and buffer names are tensor names in checkpoints.

    Args:
        generator: The network to train. `generator_ema` starts as a copy of it.
        discriminator: Its discriminator, on the same device.
        config: The settings that all objectives share.
        options: The parts of the run that are not in `config`.
    """

    all_phases: list[TrainingPhase]
    optional_modules: tuple[str, ...] = ()  # a run can add or drop these when it is resumed

    def __init__(
        self,
        generator: Generator,
        discriminator: AnyDiscriminator,
        config: ObjectiveConfig,
        options: ObjectiveOptions,
    ) -> None:
        super().__init__()
        self.generator = generator.train().requires_grad_(False)
        self.discriminator = discriminator.train().requires_grad_(False)
        self.generator_ema = copy.deepcopy(generator).eval()
        self.config = config
        self.options = options
        self.render_options = RenderOptions(compute_dtype=options.compute_dtype)
        self.optimizers: dict[str, Optimizer] = {}
        self.stats: dict[str, Tensor] = {}  # the latest scalar for each log key
        self.graph_runner = CudaGraphRunner()
        # The all-reduce between a phase's gradients and its update is not captured.
        self.captures_updates = (
            config.cuda_graphs == "updates"
            and generator.device.type == "cuda"
            and not options.is_distributed
        )
        self.frozen_parameters = _select_frozen_parameters(discriminator, config.freeze_blocks)
        self.generator_warmup = options.generator_warmup
        self.is_generator_frozen = False

    @property
    def phases(self) -> list[TrainingPhase]:
        """The phases that are active at the current point of the schedule."""
        return [
            phase
            for phase in self.all_phases
            if not (self.is_generator_frozen and phase.module is self.generator)
        ]

    def get_graph_key(self, phase: TrainingPhase) -> Hashable | None:
        """Return the key of the CUDA graph that can run `phase` now, or None to run it eagerly.

        The key includes every Python value that the phase reads and that changes between steps.
        """
        has_user_code = phase.module is self.generator and bool(self.options.generator_losses)
        return None if self.config.cuda_graphs == "none" or has_user_code else phase.name

    def get_trainable_parameters(self, module: nn.Module) -> list[nn.Parameter]:
        """Return the parameters of `module` that `config.freeze_blocks` does not freeze."""
        return [x for x in module.parameters() if x not in self.frozen_parameters]

    def add_optimizer(self, name: str, optimizer: Optimizer) -> None:
        """Register `optimizer` under `name`, which prefixes its state in checkpoints."""
        self.optimizers[name] = optimizer
        if self.captures_updates:
            for group in optimizer.param_groups:
                group["capturable"] = True
                group["lr"] = torch.tensor(group["lr"], device=self.generator.device)

    def begin_step(self, step: int, progress: float = 0.0) -> None:
        """Set the scheduled values, such as learning rates.

        Args:
            step: The zero-based index of the step.
            progress: The completed fraction of the run, in [0, 1].
        """
        warmup_start, warmup_end = self.generator_warmup
        self.is_generator_frozen = step < warmup_start
        factor = self.compute_lr_factor(step, progress)
        warmup_factor = compute_ramp(step + 1, warmup_start, warmup_end)
        for name, optimizer in self.optimizers.items():
            rate = optimizer.defaults["lr"] * factor * (warmup_factor if name == "generator" else 1)
            for group in optimizer.param_groups:
                if self.captures_updates:
                    group["lr"].fill_(rate)
                else:
                    group["lr"] = rate

    def compute_lr_factor(self, step: int, progress: float) -> float:
        """Return the factor on all learning rates, for the arguments of `begin_step`."""
        decay_start = self.config.decay_start
        return 1.0 if decay_start is None else compute_lr_decay(progress, decay_start, 1)

    @abstractmethod
    def end_step(self, step: int) -> None:
        """Update the EMA and other running state after the phases of `step`."""

    def preprocess_batch(self, batch: Batch) -> Batch:
        """Return the batch that all phases of a step receive in place of `batch`."""
        return batch

    def get_running_statistics(self) -> list[Tensor]:
        """Return the buffers that each process updates locally, to be averaged after each step."""
        return []

    def get_active_backbone_names(self) -> list[str]:
        """Return the pretrained networks that the generator is being trained against."""
        return []

    def record_stat(self, key: str, value: Tensor) -> None:
        """Store the scalar `value` for the log, without synchronizing the device."""
        if key not in self.stats:
            self.stats[key] = torch.empty_like(value)
        self.stats[key].copy_(value.detach())  # in place, so that a CUDA graph replay updates it

    def compute_extra_losses(self, batch: GeneratorBatch) -> Tensor | float:
        """Return the sum of `options.generator_losses`, and record each of them."""
        total: Tensor | float = 0.0
        for name, compute_loss in self.options.generator_losses.items():
            loss = compute_loss(batch)
            if not isinstance(loss, Tensor) or loss.ndim != 0 or not loss.requires_grad:
                found = (
                    f"shape {list(loss.shape)} and requires_grad={loss.requires_grad}"
                    if isinstance(loss, Tensor)
                    else type(loss).__name__
                )
                raise InvalidInputError(
                    f"generator_losses[{name!r}] must return a scalar tensor that requires "
                    f"gradients, got {found}"
                )
            self.record_stat(name, loss)
            total = total + loss
        return total

    @torch.no_grad()
    def update_ema(self, decay: float) -> None:
        """Move `generator_ema` toward `generator` by 1 - `decay`, and copy the buffers."""
        ema_parameters: list[Tensor] = list(self.generator_ema.parameters())
        parameters: list[Tensor] = list(self.generator.parameters())
        torch._foreach_lerp_(ema_parameters, parameters, 1 - decay)
        if buffers := list(self.generator.buffers()):
            torch._foreach_copy_(list(self.generator_ema.buffers()), buffers)

    def get_checkpoint_state(self) -> dict[str, Tensor]:
        """Return the state dict, plus optimizer state under `OPTIMIZER/PARAMETER_INDEX/KEY`."""
        tensors = dict(self.state_dict())
        for name, optimizer in self.optimizers.items():
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{name}/{index}/{key}": value for key, value in state.items()}
        return tensors

    def load_checkpoint_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Load the result of `get_checkpoint_state`. Optimizers keep their hyperparameters."""
        module_state = {key: value for key, value in tensors.items() if "/" not in key}
        for name in self.optional_modules:
            stored_keys = [key for key in module_state if key.startswith(f"{name}.")]
            if (module := getattr(self, name)) is None:
                for key in stored_keys:
                    del module_state[key]
            elif not stored_keys:
                module_state |= module.state_dict(prefix=f"{name}.")
        self.load_state_dict(module_state)
        for name, optimizer in self.optimizers.items():
            state: dict[int, dict[str, Tensor]] = {}
            for tensor_name, value in tensors.items():
                if tensor_name.startswith(f"{name}/"):
                    _, index, key = tensor_name.split("/")
                    state.setdefault(int(index), {})[key] = value
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _select_frozen_parameters(discriminator: AnyDiscriminator, block_count: int) -> set[Tensor]:
    """Return the parameters of the `block_count` highest resolutions (FreezeD, Mo et al. 2020)."""
    if isinstance(discriminator, Discriminator):
        first, *others = reversed(discriminator.blocks)
        blocks = [nn.ModuleList([discriminator.fromrgb, first]), *others]
    else:
        blocks = list(discriminator.convs)[:-1]
    if block_count > len(blocks):
        raise InvalidInputError(
            f"recipe.freeze_blocks must be at most {len(blocks)} for this discriminator, "
            f"got {block_count}"
        )
    return {parameter for block in blocks[:block_count] for parameter in block.parameters()}

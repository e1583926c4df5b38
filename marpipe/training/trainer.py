"""One optimisation step for any model, and the state that resuming needs."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from marpipe.models.graphs import capture, warm_up
from marpipe.models.model import Batch, Model
from marpipe.training.muon import Muon

_ADAM_RATE = 0.25  # of Muon's learning rate
_STEPS_BEFORE_CAPTURE = 3


class Trainer:
    """Muon for the hidden convolutions and Adam for the rest. On a GPU the whole step is one CUDA graph.

    `draw_batch` runs inside that graph, so it must return tensors of one shape and never wait for the device.
    """

    def __init__(self, model: Model, draw_batch: Callable[[], Batch], weight_decay: float) -> None:
        self.model, self.draw_batch = model, draw_batch
        self.device = next(model.parameters()).device
        on_gpu = self.device.type == "cuda"
        hidden: list[nn.Parameter] = []
        others: list[nn.Parameter] = []
        for name, weight in model.named_parameters():
            is_hidden = weight.ndim >= 4 and weight.shape[1] > 1 and not {"stem", "head"} & set(name.split("."))
            (hidden if is_hidden else others).append(weight)
        self.rate, self.adam_rate = (torch.zeros((), device=self.device) for _ in range(2))
        self.optimizers = {
            "muon": Muon(hidden, self.rate, weight_decay),
            "adam": torch.optim.Adam(others, self.adam_rate, betas=(0.9, 0.99), capturable=on_gpu, fused=on_gpu),
        }
        self.loss_scale = torch.tensor(256.0, device=self.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._steps = 0

    @property
    def settled(self) -> bool:
        """Whether other threads may use the device, which would spoil a capture."""
        return self.device.type != "cuda" or self._graph is not None

    def step(self, learning_rate: float) -> dict[str, Tensor]:
        """Learn from one batch, and return its losses."""
        self.rate.fill_(learning_rate)
        self._steps += 1
        if self.device.type != "cuda":
            return self._learn()
        if self._steps <= _STEPS_BEFORE_CAPTURE:
            return warm_up(self._learn)
        if self._graph is None:
            self._graph, self._losses = capture(self._learn)
        self._graph.replay()
        return self._losses

    def _learn(self) -> dict[str, Tensor]:
        self.model.zero_grad()
        with torch.enable_grad():
            losses = self.model.losses(self.draw_batch())
            (self.loss_scale * sum(losses.values())).backward()
        # Float16 needs a loss scale, and GradScaler's would stop the graph to look for an overflow.
        gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        finite = norm.isfinite()
        factor = torch.where(finite, 1 / torch.maximum(norm, self.loss_scale), 0)  # also clips the norm to 1
        torch._foreach_mul_(gradients, factor)
        for gradient in gradients:
            gradient.nan_to_num_(0)
        self.loss_scale.mul_(torch.where(finite, 1.002, 0.5)).clamp_(1, 2**16)
        self.adam_rate.copy_(_ADAM_RATE * self.rate)
        for optimizer in self.optimizers.values():
            optimizer.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def state(self) -> dict[str, Tensor]:
        """The weights and the optimisers' moments, as flat named tensors."""
        state = {f"model/0/{name}": tensor for name, tensor in self.model.state_dict().items()}
        for owner, optimizer in self.optimizers.items():
            for index, moments in optimizer.state_dict()["state"].items():
                state |= {f"{owner}/{index}/{name}": tensor for name, tensor in moments.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        owners: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
        for key, tensor in state.items():
            owner, index, name = key.split("/")
            owners[owner][int(index)][name] = tensor
        self.model.load_state_dict(owners["model"][0])
        for owner, optimizer in self.optimizers.items():
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            # load_state_dict would replace the learning-rate tensors that `step` writes to.
            for position, moments in owners[owner].items():
                weight = weights[position]
                optimizer.state[weight] = {name: _laid_out_like(weight, value) for name, value in moments.items()}


def _laid_out_like(weight: Tensor, moment: Tensor) -> Tensor:
    """Fused Adam needs each moment on its weight's device and in its memory layout."""
    return torch.empty_like(weight).copy_(moment) if moment.shape == weight.shape else moment.to(weight.device)

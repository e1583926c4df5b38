"""The Muon optimiser (Jordan et al. 2024). PyTorch's own takes no convolutions and cannot run in a CUDA graph."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each weight's update replaced by the nearest orthogonal matrix."""

    def __init__(self, weights: Iterable[nn.Parameter], lr: Tensor, weight_decay: float) -> None:
        alike = defaultdict(list)
        for weight in weights:
            alike[weight.shape].append(weight)  # orthogonalised together, in one batched product
        super().__init__([{"params": group} for group in alike.values()], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([weight.grad for weight in weights])
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            lookahead = gradients.lerp(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            updates = orthogonalize(lookahead.flatten(2)).view(gradients.shape)
            stepped = torch.stack(weights) * (1 - group["lr"] * group["weight_decay"]) - group["lr"] * updates
            torch._foreach_copy_(weights, stepped.unbind())


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1, by five quintic Newton-Schulz steps."""
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-20)
    x = x.half() if x.is_cuda else x  # cards before Ampere have no bfloat16
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()

"""The optimiser and the learning-rate schedule of the seam and mend solvers.

`torch.optim.Muon` accepts only 2D parameters, so it cannot update convolution kernels or biases.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MIN_HIDDEN_WIDTH = 32  # a matrix with fewer rows or columns is an input or an output layer
_NEWTON_SCHULZ_ITERATION_COUNT = 5
_ADAM_UPDATE_RMS = 0.2
_WARMUP_FRACTION = 0.01
_DECAY_FRACTION = 0.7


class Muon(torch.optim.Optimizer):
    """Muon for hidden matrices and convolution kernels, and Adam for all other parameters.

    Muon's updates are scaled to the size of Adam's, so one learning rate serves both. Weight decay
    applies only to the parameters that Muon updates, and Adam has no bias correction.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for parameter in group["params"]:
            state = self.state[parameter]
            gradient = parameter.grad
            if gradient is None:
                continue
            if not state:
                # The first and second moments of the gradient. Checkpoints store these keys.
                state["mean"] = torch.zeros_like(parameter)
                state["square"] = torch.zeros_like(parameter)
            if _is_hidden_weight(parameter):
                update = _compute_muon_update(gradient, state["mean"])
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
            else:
                update = _compute_adam_update(gradient, state["mean"], state["square"])
            parameter.sub_(update, alpha=group["lr"])


def compute_trapezoidal_schedule(progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress`, which runs from 0 to 1.

    The schedule is a linear warm-up, a constant phase, and a linear decay to 0.
    """
    return min(progress / _WARMUP_FRACTION, 1, (1 - progress) / _DECAY_FRACTION)


def _is_hidden_weight(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= _MIN_HIDDEN_WIDTH


def _compute_adam_update(gradient: Tensor, first_moment: Tensor, second_moment: Tensor) -> Tensor:
    """Update both moments in place, with betas 0.9 and 0.99, and return Adam's update."""
    second_moment.lerp_(gradient.square(), 0.01)
    first_moment.lerp_(gradient, 0.1)
    return first_moment / (second_moment.sqrt() + 1e-8)


def _compute_muon_update(gradient: Tensor, momentum: Tensor) -> Tensor:
    """Update `momentum` in place, with beta 0.95, and return the orthogonalised Nesterov update."""
    momentum.lerp_(gradient, 0.05)
    # With its input channels last, a channels-last kernel flattens without a copy.
    nesterov_update = gradient.lerp(momentum, 0.95).movedim(1, -1)
    orthogonal_update = _orthogonalise_matrix(nesterov_update.flatten(1))
    return orthogonal_update.view(nesterov_update.shape).movedim(-1, 1)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Equalise the singular values of `matrix`, and scale it to the RMS of an Adam update.

    This is the Newton-Schulz iteration with the coefficients of Jordan et al. (2024).
    """
    row_count, column_count = matrix.shape
    if row_count > column_count:
        return _orthogonalise_matrix(matrix.T).T.contiguous()
    estimate = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATION_COUNT):
        gram = estimate @ estimate.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        estimate = torch.addmm(estimate, polynomial, estimate, beta=3.4445)
    return estimate * (_ADAM_UPDATE_RMS * column_count**0.5)

"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariances.

Its extra matrix products cost little on layers this small, and it gets further than AdamW in the same time.
"""

import torch
from torch import Tensor

MOMENTUM, SQUARES, COVARIANCE = 0.95, 0.99, 0.98
WEIGHT_DECAY = 0.02
REFRESH_STEPS = 40


class Soap:
    """Optimizes one matrix. `state` holds all that a checkpoint needs."""

    def __init__(self, layer: Tensor) -> None:
        rows, columns = layer.shape
        self.layer = layer
        self.state = {
            "steps": torch.zeros(1, dtype=torch.int64),
            "momentum": torch.zeros(rows, columns),
            "squares": torch.zeros(rows, columns),
            "row_covariance": torch.zeros(rows, rows),
            "column_covariance": torch.zeros(columns, columns),
            "row_basis": torch.eye(rows),
            "column_basis": torch.eye(columns),
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        if (gradient := self.layer.grad) is None:
            return
        steps, momentum, squares, row_covariance, column_covariance, rows, columns = self.state.values()
        count = int(steps.add_(1))
        momentum.lerp_(gradient, 1 - MOMENTUM)
        squares.lerp_((rows.T @ gradient @ columns).square_(), 1 - SQUARES)
        update = (rows.T @ momentum @ columns).div_(squares.sqrt().add_(1e-9))
        unbiased = (1 - SQUARES**count) ** 0.5 / (1 - MOMENTUM**count)
        self.layer.addmm_(rows @ update, columns.T, beta=1 - rate * WEIGHT_DECAY, alpha=-rate * unbiased)
        if count % 2:
            row_covariance.addmm_(gradient, gradient.T, beta=COVARIANCE)
            column_covariance.addmm_(gradient.T, gradient, beta=COVARIANCE)
        if count % REFRESH_STEPS == 1:
            squares.copy_(_turn(rows, row_covariance) @ squares @ _turn(columns, column_covariance).T)


def _turn(basis: Tensor, covariance: Tensor) -> Tensor:
    """Set a basis to a covariance's eigenvectors, and return how each old direction's variance spreads over them."""
    scaled = covariance / (covariance.trace() + 1e-30) + 1e-7 * torch.eye(len(basis))
    vectors = torch.linalg.eigh(scaled).eigenvectors
    spread = (vectors.T @ basis).square_()
    basis.copy_(vectors)
    return spread

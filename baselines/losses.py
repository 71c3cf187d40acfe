"""Losses on logits and masks."""

from collections.abc import Callable

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]
IGNORED = 255
"""The mask value of pixels that losses and scores ignore."""


def cross_entropy(logits: Tensor, mask: Tensor) -> Tensor:
    """The mean over pixels whose value is a class. Unlike torch's, it is repeatable on a GPU."""
    classes = torch.arange(logits.shape[1], device=mask.device)
    one_hot = mask[:, None] == classes[:, None, None]
    return -(logits.float().log_softmax(1) * one_hot).sum() / one_hot.sum().clamp(min=1)


def soft_dice(logits: Tensor, mask: Tensor) -> Tensor:
    """One minus Dice, pooled over the batch and averaged over the classes that its masks hold."""
    classes = torch.arange(logits.shape[1], device=mask.device)
    one_hot = mask[:, None] == classes[:, None, None]
    predicted = logits.float().softmax(1) * one_hot.any(1, keepdim=True)
    shared, true = (predicted * one_hot).sum((0, 2, 3)), one_hot.sum((0, 2, 3))
    dice = 2 * shared / (predicted.sum((0, 2, 3)) + true).clamp(min=1)
    return ((1 - dice) * (true > 0)).sum() / (true > 0).sum().clamp(min=1)


def dice_cross_entropy(logits: Tensor, mask: Tensor) -> Tensor:
    return soft_dice(logits, mask) + cross_entropy(logits, mask)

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

"""Letting a patch's own tokens (batch, tokens, width) read its context (batch, width)."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

Fusion = Literal["attention", "attention-without-residual", "concatenate", "multiply"]
FusionFactory = Callable[[int, int], nn.Module]
"""Builds a fusion from the number of tokens and their width."""
HEADS = 8


def build_fusion(kind: Fusion | FusionFactory, tokens: int, width: int) -> nn.Module:
    if callable(kind):
        return kind(tokens, width)
    if kind == "concatenate":
        return ConcatenateFusion(width)
    if kind == "multiply":
        return MultiplyFusion()
    return AttentionFusion(tokens, width, residual=kind == "attention")


def attention_layer(width: int) -> nn.MultiheadAttention:
    return nn.MultiheadAttention(width, math.gcd(HEADS, width), batch_first=True)


def append_context(tokens: Tensor, context: Tensor) -> Tensor:
    return torch.cat([tokens, context[:, None].to(tokens.dtype)], dim=1)


class AttentionFusion(nn.Module):
    """One self-attention layer over the local tokens and the context token."""

    def __init__(self, tokens: int, width: int, residual: bool = True) -> None:
        super().__init__()
        self.residual = residual
        self.positions = nn.Parameter(nn.init.trunc_normal_(torch.empty(tokens, width), std=0.02))
        self.norm = nn.LayerNorm(width)
        self.attention = attention_layer(width)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        joined = append_context(tokens + self.positions, context)
        normed = self.norm(joined)
        attended, _ = self.attention(normed, normed, normed, need_weights=False)
        return (joined + attended if self.residual else attended)[:, :-1]


class ConcatenateFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(2 * width, width)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        return self.project(torch.cat([tokens, context[:, None].expand_as(tokens)], dim=-1))


class MultiplyFusion(nn.Module):
    """The paper's "dot product", taken element by element: a true one would leave one channel."""

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        return tokens * context[:, None]

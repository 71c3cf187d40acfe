"""Letting a patch's own tokens read its context vector."""

import math

import torch
from torch import Tensor, nn

HEADS = 8


def append_context(tokens: Tensor, context: Tensor) -> Tensor:
    return torch.cat([tokens, context[:, None].to(tokens.dtype)], dim=1)


class AttentionFusion(nn.Module):
    """One residual self-attention layer over the local tokens and the context token."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(nn.init.trunc_normal_(torch.empty(tokens, width), std=0.02))
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, math.gcd(HEADS, width), batch_first=True)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        joined = append_context(tokens + self.positions, context)
        normed = self.norm(joined)
        fused: Tensor = joined + self.attention(normed, normed, normed, need_weights=False)[0]
        return fused[:, :-1]

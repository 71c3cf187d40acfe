"""The Memory Attention Framework (Ester et al., 2023), and a variant of it.

The method attends to a memory that the backbone's own encoder fills. In the variant, the stored
features of the patch encoder take that memory's place.
"""

import math

import torch
from torch import Tensor, nn

from baselines.context.modules import register_context
from baselines.scale import Scale

HEADS = 8
LOSS_WEIGHT = 0.2 / 0.8
"""The authors' ratio of the context's loss to the pixels'."""


@register_context(
    "memory-attention-frozen",
    title="Memory attention (frozen features)",
    hops=8,
    square=True,
    description="A variant of the Memory Attention Framework attended to the patches within "
    "{hops} rows and columns, with {features} in place of its memory of the backbone's own.",
)
@register_context(
    "memory-attention",
    title="Memory attention",
    hops=8,
    square=True,
    memory=True,
    description="The Memory Attention Framework attended to the patches within {hops} rows and "
    "columns, through {features}.",
)
class MemoryAttention(nn.Module):
    places: Tensor

    def __init__(
        self, feature_width: int, width: int, num_classes: int, scale: Scale, offsets: Tensor
    ) -> None:
        super().__init__()
        half = scale.channels(1024) // (2 * HEADS)
        memory, hops = 2 * HEADS * half, math.isqrt(len(offsets)) // 2
        self.register_buffer("places", offsets + hops, persistent=False)
        self.embed, self.norm = nn.Linear(feature_width, memory), nn.LayerNorm(memory)
        self.query, self.key, self.value = (nn.Linear(memory, memory, bias=False) for _ in range(3))
        self.rows, self.columns = (
            nn.Parameter(torch.randn(2 * hops + 1, half) / math.sqrt(2 * half)) for _ in range(2)
        )
        self.output = nn.Linear(memory, memory)
        self.fuse = nn.Sequential(
            nn.Linear(width + memory, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()
        )
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(memory, num_classes))

    def forward(
        self, tokens: Tensor, neighbours: Tensor, present: Tensor, _offsets: Tensor
    ) -> tuple[Tensor, Tensor]:
        embeddings = self.norm(self.embed(neighbours))
        query = self.query(embeddings[:, 0]).unflatten(-1, (HEADS, -1))
        keys, values = (
            layer(embeddings[:, 1:]).unflatten(-1, (HEADS, -1)) for layer in (self.key, self.value)
        )
        columns, rows = self.places[1:].unbind(1)
        keys = keys + torch.cat([self.rows[rows], self.columns[columns]], dim=1)[:, None]
        scores = torch.einsum("bhc,bphc->bhp", query, keys) / math.sqrt(query.shape[-1])
        # A finite mask, since a patch may have no neighbour at all. It then reads nothing.
        seen = present[:, None, 1:]
        weights = scores.masked_fill(~seen, -1e4).softmax(-1) * seen
        context = self.output(torch.einsum("bhp,bphc->bhc", weights, values).flatten(1))
        copies = context[:, None].expand(-1, tokens.shape[1], -1).to(tokens.dtype)
        return self.fuse(torch.cat([tokens, copies], dim=2).flatten(0, 1)).view_as(tokens), context

    def auxiliary_loss(self, context: Tensor, mask: Tensor) -> Tensor:
        """Cross-entropy against the shares of the classes among the patch's known pixels."""
        logits = self.head(context).float()
        classes = torch.arange(logits.shape[1], device=mask.device)
        counts = (mask.flatten(1)[:, None] == classes[:, None]).sum(2)
        shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
        return -LOSS_WEIGHT * (shares * logits.log_softmax(1)).sum() / shares.sum().clamp(min=1)

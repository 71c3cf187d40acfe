from torch import nn

from baselines import register_context


@register_context("mine", hops=2)
class Mine(nn.Module):
    def __init__(self, feature_width: int, width: int):
        super().__init__()
        self.embed, self.place = nn.Linear(feature_width, width), nn.Linear(2, width)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)

    def forward(self, tokens, neighbours, present, offsets):
        around = self.embed(neighbours) + self.place(offsets)
        read, _ = self.attention(tokens, around, around, ~present, need_weights=False)
        return tokens + read

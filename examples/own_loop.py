"""GNCAF in your own training loop, on a toy slide where only the neighbours tell the class."""

import torch
from torch import nn

from gncaf import GNCAF, GridGraph

torch.manual_seed(0)
cells = torch.cartesian_prod(torch.arange(8), torch.arange(8))  # Each patch's (column, row).
features = torch.randn(64, 32)  # From a frozen encoder, such as gncaf.encoders.ENCODERS["uni"].
images = torch.zeros(64, 3, 16, 16)
masks = (cells[:, 0] > 3).long().view(64, 1, 1).expand(-1, 16, 16)

backbone = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.ConvTranspose2d(16, 2, 4, 4))
model = GNCAF(backbone, bottleneck="1", example=(images[:1],), feature_width=32)
places = torch.from_numpy(GridGraph(cells).neighbourhoods(range(64), model.graph.reach))


def logits(patches: torch.Tensor) -> torch.Tensor:
    around = places[patches]  # -1 where there is no tissue.
    return model(images[patches], neighbours=features[around], present=around >= 0)


optimiser = torch.optim.Adam(model.parameters(), 2e-3)
for _ in range(120):
    batch = torch.randint(64, (8,))
    optimiser.zero_grad()
    nn.functional.cross_entropy(logits(batch), masks[batch]).backward()
    optimiser.step()

model.eval()
accuracy = (logits(torch.arange(64)).argmax(1) == masks).float().mean().item()
print(f"{accuracy:.0%} of the training pixels are right, from blank images.")

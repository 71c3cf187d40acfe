"""What the baselines share with their authors' code beyond their outputs, and their odd scales."""


import pytest
import torch

from baselines import dtmformer


@pytest.mark.parametrize("noisy", [False, True])
def test_dtmformer_spends_one_cluster_on_equal_tokens(noisy):
    torch.manual_seed(0)
    tokens = torch.randn(1, 512, 16)
    tokens[:, 128:] = 3
    members = dtmformer.density_peaks(
        tokens, torch.zeros(1, 1, 512, 4), torch.zeros(1, 512), noisy
    ).members[0]
    assert members[128:].any(0).sum() == 1 and members[:128].any(0).sum() >= 63

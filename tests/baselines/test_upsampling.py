"""The GPU's forms of upsampling, against PyTorch's own."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from baselines import upsampling


def values_and_gradient(function):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 5, 7, requires_grad=True)
    y = function(x)
    return y, torch.autograd.grad(y, x, torch.randn(y.shape))[0]


def test_copies_equal_nearest_upsampling():
    torch.testing.assert_close(
        values_and_gradient(upsampling.double_by_copies),
        values_and_gradient(nn.Upsample(scale_factor=2)),
    )


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("size", [(10, 14), (23, 32), (5, 7)])
def test_matrices_equal_bilinear_upsampling(size, aligned):
    torch.testing.assert_close(
        values_and_gradient(lambda x: upsampling.resize_by_matrices(x, size, aligned)),
        values_and_gradient(
            lambda x: functional.interpolate(x, size, mode="bilinear", align_corners=aligned)
        ),
    )


def test_replacing_layers_keeps_the_output_and_leaves_other_kinds():
    network = nn.Sequential(
        nn.Upsample(scale_factor=2),
        nn.Sequential(nn.Upsample(scale_factor=(2, 2), mode="bilinear")),
        nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        nn.Upsample(scale_factor=3),
    )
    before = values_and_gradient(network)
    after = values_and_gradient(upsampling.replace_upsampling(network))
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert [each for each in network.modules() if isinstance(each, nn.Upsample)] == [network[3]]

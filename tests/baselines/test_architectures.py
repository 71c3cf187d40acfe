"""What the baselines share with their authors' code beyond their outputs, and their odd scales."""

import math

import pytest
import torch
from safetensors.torch import save_file
from scipy import stats
from torch import nn

from baselines import Scale
from baselines.backbones import dtmformer
from baselines.contract import example_batch
from baselines.losses import cross_entropy
from baselines.registry import RegistryError, find_model
from baselines.segmenter import Segmenter


@pytest.mark.parametrize("noisy", [False, True])
def test_dtmformer_spends_one_cluster_on_equal_tokens(noisy):
    torch.manual_seed(0)
    tokens = torch.randn(1, 512, 16)
    tokens[:, 128:] = 3
    members = dtmformer.density_peaks(
        tokens, torch.zeros(1, 1, 512, 4), torch.zeros(1, 512), noisy
    ).members[0]
    assert members[128:].any(0).sum() == 1 and members[:128].any(0).sum() >= 63


@pytest.mark.parametrize("name", ["hooknet", "hooknet+gncaf"])
def test_hooknet_penalises_its_3_by_3_kernels_and_nothing_else(name):
    model, batch = Segmenter(find_model(name), 4, Scale(32, 8)), example_batch(32)
    kernels = [each for each in model.parameters() if each.shape[2:] == (3, 3)]
    losses = []
    for measure in (model.loss, lambda batch: cross_entropy(model(batch), batch["mask"])):
        torch.manual_seed(0)
        losses.append(measure(batch).item())
    squares = sum(each.square().sum().item() for each in kernels)
    assert losses[0] - losses[1] == pytest.approx(0.001 * squares, rel=1e-5)


def test_hooknet_starts_and_averages_as_keras_does():
    torch.manual_seed(0)
    network = find_model("hooknet").architecture.build(4, Scale(32, 1))
    cut = stats.truncnorm(-2, 2)
    convs = {name: each for name, each in network.named_modules() if isinstance(each, nn.Conv2d)}
    for name, conv in convs.items():
        fan_in, fan_out = conv.weight[0].numel(), conv.weight[:, 0].numel()
        limit = math.sqrt(6 / (fan_in + fan_out))
        glorot = stats.uniform(-limit, 2 * limit)
        he = stats.truncnorm(-2, 2, scale=math.sqrt(2 / fan_in) / cut.std())
        expected, drawn = he if "coder" in name else glorot, conv.weight.detach().flatten()
        assert stats.kstest(drawn[:5000], expected.cdf).pvalue > 1e-5, name
        assert drawn.abs().max() <= 1.0001 * expected.support()[1] and not conv.bias.any(), name
    norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
    assert {(each.momentum, each.eps) for each in norms} == {(0.01, 1e-3)}


@pytest.mark.parametrize(("size", "thinning"), [(32, 3), (64, 5), (160, 6), (96, 7)])
@pytest.mark.parametrize("name", ["selfreg-unet", "transunet", "h2former"])
def test_widths_that_do_not_divide_evenly_still_fit_together(name, size, thinning):
    batch = example_batch(size)
    with torch.no_grad():
        assert Segmenter(find_model(name), 4, Scale(size, thinning)).loss(batch).isfinite()


@pytest.mark.parametrize("name", ["transunet", "swin-unet", "h2former"])
def test_a_thinned_model_refuses_a_pretrained_start_and_names_the_fix(name, tmp_path):
    save_file({"weight": torch.zeros(1)}, start := tmp_path / "start.safetensors")
    with pytest.raises(RegistryError, match=r"thinning=7.*pretrained=false"):
        Segmenter(find_model(name), 4, Scale(96, 7), pretrained_weights=start)

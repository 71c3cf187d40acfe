import pytest
import torch
from support.hub import fetched
from support.models import USUAL
from torch import nn
from torch.nn import functional

from baselines import Scale
from baselines.backbones import dtmformer, h2former, hooknet, selfreg_unet
from baselines.contract import ContractError, check_contract, example_batch
from baselines.losses import cross_entropy
from baselines.registry import Architecture, ModelSpec, RegistryError, find_model, register
from baselines.segmenter import Segmenter, parameter_count
from benchmark.training.settings import NetworkOptions
from gncaf import Bottleneck
from gncaf.weights import WeightsError

DEMO = Scale(NetworkOptions.at("demo").size, NetworkOptions.at("demo").thinning)
PARAMETERS = {
    "unet": (31_037_828, 4_200_448 + 262_144, 1024),
    "attention-unet": (34_878_768, 4_200_448 + 262_144, 1024),
    "hooknet": (12_689_508, 411_520 + 81_920, 320),
    "dtmformer": (35_984_262, 263_680 + 262_144, 256),
    "selfreg-unet": (17_263_172, 1_051_648 + 131_072, 512),
    "transunet": (105_322_436, 0, 768),
    "swin-unet": (27_175_812, 2_363_904 + 49_152, 768),
    "h2former": (33_692_768, 1_051_648 + 131_072, 512),
}
"""Of the model and of its fusion block, and the width of its bottleneck."""


def contract_cases():
    """At paper scale, CI tests only the paper's own model. Each takes half a minute."""
    for model in USUAL:
        yield pytest.param(model.name, DEMO, id=f"{model.name}-demo")
        marks = [] if model.name == "transunet+gncaf" else [pytest.mark.slow]
        yield pytest.param(model.name, Scale(), id=f"{model.name}-paper", marks=marks)


@pytest.mark.parametrize(("name", "scale"), list(contract_cases()))
def test_contract(name, scale):
    passed = check_contract(find_model(name), scale, overfit=scale == DEMO)
    assert ("using `neighbours`" in passed) == ("+" in name)


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts_are_the_published_architectures(name):
    alone, fusion, width = PARAMETERS[name]
    assert parameter_count(find_model(name)) == alone
    assert parameter_count(find_model(f"{name}+gncaf")) == alone + fusion + 592_515 + 513 * width


class Faulty(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.side, self.head = fault, nn.Identity(), nn.Conv2d(3, 4, 1)
        self.offset = torch.randn(4, 1, 1) * (fault == "saving")
        if fault == "gradients":
            self.unused = nn.Linear(1, 1)

    def forward(self, image):
        logits = self.head(image) + self.offset + 0 * self.side(image).sum()
        return {"shapes": logits[..., ::2], "overfitting": 0 * logits}.get(self.fault, logits)


@pytest.mark.parametrize(
    "fault", ["shapes", "gradients", "saving", "using `neighbours`", "overfitting"]
)
def test_the_contract_catches_and_names_each_fault(fault):
    fields = vars(find_model("unet").architecture) | {
        "factory": lambda _: Faulty(fault),
        "bottleneck": Bottleneck("side"),
    }
    model = ModelSpec(
        Architecture(**fields), find_model("unet+gncaf").context if "neighbours" in fault else None
    )
    with pytest.raises(ContractError, match=f"fails at {fault}"):
        check_contract(model, DEMO, overfit=True)


def test_duplicate_and_unknown_names_list_the_choices():
    with pytest.raises(RegistryError, match=r"taken.*hooknet"):
        register("unet")(nn.Identity)
    with pytest.raises(RegistryError, match=r"No model is called 'u-net'.*hooknet"):
        find_model("u-net")


def test_cross_entropy_is_torchs():
    logits, mask = torch.randn(2, 4, 32, 32), example_batch(32)["mask"]
    torch.testing.assert_close(
        cross_entropy(logits, mask), functional.cross_entropy(logits, mask.long(), ignore_index=255)
    )
    assert cross_entropy(logits, torch.full_like(mask, 255)) == 0


def test_unet_equals_monais_given_equal_weights():
    from monai.networks.nets.basic_unet import BasicUNet, UpCat

    options = {"act": "relu", "norm": "batch", "bias": False}
    theirs = BasicUNet(2, 3, 4, (8, 16, 32, 64, 128, 8), **options)
    theirs.upcat_1 = UpCat(2, 16, 8, 8, **options, halves=True)
    ours = find_model("unet").architecture.build(4, DEMO)
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    image = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(ours(image), theirs(image))


def test_hooknet_hooks_the_centre_of_its_context():
    branch, seen = hooknet.Branch([1] * 5, depth=1, hooked=1), []
    branch.ups[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    hook = torch.randn(1, 1, 64, 64)
    branch(torch.randn(1, 3, 256, 256), hook)
    assert torch.equal(seen[0][:, :1], hook[..., 24:40, 24:40])


def test_h2former_reads_tokens_as_its_published_code_does():
    attention, x = h2former.TokenChannelAttention(), torch.arange(24.0).view(1, 4, 6)
    nn.init.zeros_(attention.conv.weight)
    assert attention(x)[0].tolist() == [[1.5 * (c * 4 + n) for c in range(6)] for n in range(4)]


def test_dtmformer_clusters_by_density_peaks():
    tokens = torch.randn(1, 16, 8) * 0.05 + (torch.arange(16) % 2 * 5.0)[:, None]
    clusters = dtmformer.density_peaks(
        tokens, torch.zeros(1, 1, 16, 4), torch.zeros(1, 16), noisy=False
    )
    assert sorted(clusters.members[0].T.tolist()) == [[0, 1] * 8, [1, 0] * 8]


def test_auxiliary_losses_have_their_defined_values():
    mask = torch.zeros(1, 16, 16, dtype=torch.uint8)
    mask[0, 0, 0], mask[0, 8:, 8:] = 2, 255
    assert dtmformer.saliency_loss(torch.tensor([[0.0, 0.5, 0.0, 1.0]]), mask) == pytest.approx(
        0.3 * (0.5 + 0.125) / 3
    )
    peaked, flat = torch.tensor([[4.0, 0], [0, 0]]), torch.ones(2, 2)
    assert selfreg_unet.internal_distillation(torch.stack([peaked, flat])[None]) == 3
    assert (
        selfreg_unet.semantic_consistency(torch.ones(1, 8, 2, 2), torch.full((1, 4, 8, 8), 3.0))
        == 4
    )


@pytest.mark.parametrize("name", ["dtmformer", "selfreg-unet+gncaf"])
def test_auxiliary_losses_join_the_loss(name):
    model, batch = Segmenter(find_model(name), 4, DEMO), example_batch(32)
    assert model.loss(batch) > cross_entropy(model(batch), batch["mask"]) + 1e-3


def started(name, file=None):
    architecture = find_model(name).architecture
    return Segmenter(
        find_model(name),
        4,
        Scale(),
        pretrained_weights=file or fetched(architecture.pretrained.weights),
    ).network


def test_swin_unet_starts_both_halves_from_imagenet_and_h2former_its_resnet():
    from safetensors.torch import load_file

    swin = load_file(fetched(find_model("swin-unet").architecture.pretrained.weights))
    network = started("swin-unet")
    for half in (network.encoder, network.decoder):
        assert torch.equal(half[2][1].mlp.fc1.weight, swin["layers.2.blocks.1.mlp.fc1.weight"])
        assert half[0][0].attn.relative_position_bias_table.std() > 0.2
    resnet = fetched(find_model("h2former").architecture.pretrained.weights)
    assert torch.equal(started("h2former").resnet.conv1.weight, load_file(resnet)["conv1.weight"])
    with pytest.raises(WeightsError, match="another network"):
        started("transunet", resnet)


def test_transunet_starts_from_timms_hybrid_with_random_weights_of_its_shape(tmp_path):
    import timm
    from safetensors.torch import save_file

    source = timm.create_model("vit_base_r50_s16_224", num_classes=0)
    save_file(source.state_dict(), tmp_path / "hybrid.safetensors")
    network = started("transunet", tmp_path / "hybrid.safetensors").eval()
    tokens = torch.randn(1, 5, 768)
    torch.testing.assert_close(network.transformer(tokens), source.norm(source.blocks(tokens)))
    torch.testing.assert_close(network.positions[0, [0, -1]], source.pos_embed[0, [1, -1]])
    assert torch.equal(
        network.resnet.stem.conv.weight, source.patch_embed.backbone.stem.conv.weight
    )

"""The built-in methods besides GNCAF, and all that a plugin's method can ask for."""

from pathlib import Path

import pytest
import torch
from support.files import write
from support.models import EIGHT
from torch import nn
from torch.nn import functional

from baselines.context.context_map import CHANNELS, ContextMap, TissueNorm
from baselines.context.memory_attention import MemoryAttention
from baselines.contract import batch_for, build_untrained, check_contract, check_for_gpu
from baselines.plugins import load_plugins
from baselines.registry import find_model
from baselines.scale import Scale
from baselines.segmenter import Segmenter
from benchmark.training.model_config import ModelConfig
from benchmark.training.settings import Settings
from benchmark.training.sources import FeatureSource
from gncaf.graph import square

DEMO = Scale(32, 8)
EVERYTHING = """
from torch import nn
from baselines import register_context

@register_context("all", hops=1, square=True, fine_hops=0, window=3)
class All(nn.Identity):
    def forward(self, tokens, neighbours, present, offsets, fine, window):
        self.seen = neighbours, present, offsets, fine, window
        return tokens, tokens.new_ones(len(tokens), 4, 2, 2)
    def logits(self, extras):
        return 7 * extras
    def auxiliary_loss(self, extras, mask):
        return extras.sum()
"""


@pytest.fixture(autouse=True)
def seeded_and_without_plugins():
    torch.manual_seed(0)
    yield
    load_plugins()


@pytest.mark.parametrize(
    "name",
    [
        *("unet+context-map", "unet+memory-attention", "unet+memory-attention-frozen"),
        *("unet+wide", "transunet+mine"),
    ],
)
def test_a_method_keeps_the_contract(name):
    load_plugins([Path(__file__).parents[2] / "examples/my_context.py"])
    assert "overfitting one batch" in check_contract(find_model(name), DEMO, overfit=True)
    if name.endswith("mine"):
        assert check_for_gpu(find_model("unet+mine"), DEMO) == []


@pytest.mark.parametrize("method", ["wide", "context-map"])
@pytest.mark.parametrize("backbone", EIGHT)
def test_every_backbone_takes_a_window_and_a_map(backbone, method):
    spec = find_model(f"{backbone}+{method}")
    model, batch = build_untrained(spec, DEMO), batch_for(spec, 32)
    assert model.loss(batch).isfinite()


@pytest.mark.parametrize("backbone", EIGHT)
def test_every_backbones_memory_holds_its_live_embedding(backbone):
    spec, seen = find_model(f"{backbone}+memory-attention"), []
    model, batch = build_untrained(spec, DEMO).eval(), batch_for(spec, 32)
    model.network.method.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    embeddings = model.embed(batch)
    assert not seen and not spec.uses_encoder
    model(batch)
    [(tokens, neighbours, *_)] = seen
    torch.testing.assert_close(embeddings, tokens.mean(1))
    assert torch.equal(neighbours[:, 0], embeddings)
    assert torch.autograd.grad(neighbours.sum(), tokens)[0].all()


def test_a_plugins_annotations_may_name_what_only_a_type_checker_imports(tmp_path):
    example = (Path(__file__).parents[2] / "examples/my_context.py").read_text()
    annotated = example.replace("feature_width: int", "feature_width: NotImported")
    assert annotated != example
    load_plugins([write(tmp_path / "mine.py", annotated)])
    spec = find_model("unet+mine")
    assert build_untrained(spec, DEMO).loss(batch_for(spec, 32)).isfinite()


def test_a_plugin_can_ask_for_a_memory(tmp_path):
    example = (Path(__file__).parents[2] / "examples/my_context.py").read_text()
    load_plugins([write(tmp_path / "mine.py", example.replace("hops=2", "hops=2, memory=True"))])
    assert "filling the memory" in check_contract(find_model("unet+mine"), DEMO, overfit=False)


def test_a_method_gets_what_it_asks_for_and_adds_to_the_logits_and_the_loss(tmp_path):
    load_plugins([write(tmp_path / "all.py", EVERYTHING)])
    model, plain = (build_untrained(find_model(name), DEMO) for name in ("unet+all", "unet"))
    plain.network.load_state_dict(model.network.backbone.state_dict())
    batch = batch_for(find_model("unet+all"), 32)
    torch.testing.assert_close(model(batch), plain(batch) + 7)
    torch.testing.assert_close(model.loss(batch), plain.loss(batch) + 2 * 4 * 2 * 2)
    neighbours, present, offsets, fine, window = model.network.method.seen
    assert not neighbours[~present].any() and neighbours[present].all()
    assert (offsets.shape, fine.shape) == ((2, 9, 2), (2, 1, 2, 2, 1024))
    torch.testing.assert_close(window, batch["window"].movedim(3, 1) / 255)


def test_a_wide_backbone_is_scored_at_its_centre():
    spec = find_model("unet+wide")
    model, batch = Segmenter(spec, 3, DEMO), batch_for(spec, 32)
    model.network = nn.Identity()
    assert not spec.uses_encoder and batch["window"].shape == (2, 64, 64, 3)
    torch.testing.assert_close(model(batch), batch["image"].movedim(3, 1) / 255)


def test_the_maps_statistics_are_batch_norms_on_the_tissue_alone():
    cells, tissue = torch.randn(4, 5, 5, 3), torch.rand(4, 5, 5) < 0.5
    found = TissueNorm(3)(cells + 100 * ~tissue[..., None], tissue[..., None].float())
    torch.testing.assert_close(found[tissue], nn.BatchNorm1d(3)(cells[tissue]))


@torch.no_grad()
def test_the_map_keeps_the_geometry():
    """With its convolutions at zero, it is the features' own picture, enlarged."""
    offsets = torch.tensor(square(3))
    method = ContextMap(CHANNELS, CHANNELS, 16, CHANNELS, 4, DEMO, 3, offsets).eval()
    for layer in method.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.zero_()
        elif isinstance(layer, nn.Linear):
            nn.init.eye_(layer.weight), layer.bias.zero_()
    coarse, fine = torch.randn(1, CHANNELS, 7, 7), torch.randn(1, CHANNELS, 14, 14)
    places = (offsets + 3).tolist()
    neighbours = torch.stack([coarse[..., y, x] for x, y in places], 1)
    cells = torch.stack([fine[..., 2 * y : 2 * y + 2, 2 * x : 2 * x + 2] for x, y in places[:9]], 1)
    present = torch.ones(1, 49, dtype=torch.bool)
    tokens, extras = method(
        torch.zeros(1, 16, CHANNELS), neighbours, present, offsets, cells.movedim(2, 4)
    )
    picture = functional.interpolate(coarse, 14, mode="bilinear") + fine

    def over_patch(side):
        enlarged = functional.interpolate(picture, 7 * side, mode="bilinear")
        return enlarged[..., 3 * side : 4 * side, 3 * side : 4 * side]

    torch.testing.assert_close(tokens, over_patch(4).flatten(2).mT)
    torch.testing.assert_close(method.logits(extras), over_patch(32)[:, :4], atol=1e-4, rtol=0)


def test_the_map_works_on_imported_features_which_have_no_finer_ones():
    network, _, encoding, context = Settings.of(spec := find_model("unet+context-map"), "demo", {})
    imported = FeatureSource("theirs (imported)", 8)
    config = ModelConfig(spec, 4, network, encoding, context, imported).with_finer_features()
    assert config.encoder == imported and "without finer ones" in config.describe_context()
    assert config.build().loss(config.example_batch(2)).isfinite()


@torch.no_grad()
def test_memory_attention_is_torchs_attention_without_the_centre_and_the_empty_places():
    offsets, present = torch.tensor(square(2)), torch.rand(3, 25) < 0.6
    method = MemoryAttention(8, 16, 4, DEMO, offsets).eval()
    present[0, 1:], neighbours = False, torch.randn(3, 25, 8)
    _, context = method(torch.randn(3, 4, 16), neighbours, present, offsets)
    memory = method.norm(method.embed(neighbours))
    query, keys, values = (
        layer(memory).view(3, 25, 8, 16).transpose(1, 2)
        for layer in (method.query, method.key, method.value)
    )
    keys[..., :8] += method.rows[offsets[:, 1] + 2]
    keys[..., 8:] += method.columns[offsets[:, 0] + 2]
    seen = (present & offsets.any(1))[:, None, None]
    read = functional.scaled_dot_product_attention(query[:, :, :1], keys, values, seen)
    torch.testing.assert_close(context[1:], method.output(read.flatten(1))[1:])
    torch.testing.assert_close(context[0], method.output.bias)

    mask = torch.tensor([[[0, 1], [1, 255]], [[255, 255], [255, 255]], [[3, 3], [3, 3]]])
    shares = torch.tensor([[1 / 3, 2 / 3, 0, 0], [0, 0, 0, 1]])
    expected = functional.cross_entropy(method.head(context)[::2], shares) / 4
    torch.testing.assert_close(method.auxiliary_loss(context, mask), expected)

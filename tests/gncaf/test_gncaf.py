import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from gncaf import GNCAF, Bottleneck, GraphOptions, GridGraph
from gncaf.graph import EMPTY, diamond

tissues = st.sets(st.tuples(st.integers(-3, 4), st.integers(-3, 4)), min_size=1, max_size=50).map(
    sorted
)


def brute_force_edges(cells):
    distances = np.abs(np.array(cells)[:, None] - np.array(cells)).sum(-1)
    return torch.from_numpy(np.argwhere(distances == 1).T.copy())


def on_diamonds(aggregator, options, cells, features):
    places = torch.from_numpy(GridGraph(cells).neighbourhoods(np.arange(len(cells)), options.reach))
    # Empty places hold the last patch's feature here, which must make no difference.
    return aggregator(features[places], places != EMPTY)


@pytest.mark.parametrize("hops", range(8))
def test_a_diamond_has_its_places_with_the_target_first(hops):
    assert len(np.unique(diamond(hops), axis=0)) == 2 * hops**2 + 2 * hops + 1
    assert diamond(hops)[0].tolist() == [0, 0]


@given(tissues)
def test_the_graph_is_4_connected(cells):
    assert sorted(GridGraph(cells).edges().T.tolist()) == brute_force_edges(cells).T.tolist()


@settings(max_examples=25)
@given(tissues, st.integers(1, 4), st.sampled_from(["softmax", "gcn"]))
def test_diamonds_equal_the_whole_slide_graph_at_edges_and_holes(cells, hops, aggregation):
    torch.manual_seed(0)
    options = GraphOptions(aggregation, hops)
    aggregator, features = options.build(24, 16).eval(), torch.randn(len(cells), 24)
    whole = aggregator.output(aggregator.propagate(features, brute_force_edges(cells)))
    torch.testing.assert_close(
        on_diamonds(aggregator, options, cells, features), whole, atol=1e-5, rtol=1e-5
    )


def test_the_equations_gcn_is_the_equation():
    cells = [(0, 0), (1, 0), (2, 0), (1, 1), (5, 5)]
    aggregator, features = GraphOptions("gcn", hops=1).build(6, 4), torch.randn(5, 6)
    linked = torch.eye(5).index_put(tuple(brute_force_edges(cells)), torch.ones(()))
    root = linked.sum(1).rsqrt().diag()
    expected = (root @ linked @ root @ features @ aggregator.layers[0].weight.T).relu()
    torch.testing.assert_close(
        aggregator.propagate(features, brute_force_edges(cells)), torch.cat([features, expected], 1)
    )


@pytest.mark.parametrize("aggregation", ["softmax", "gcn", "add", "mean", "attention"])
def test_context_reaches_exactly_k_steps_over_tissue(aggregation):
    torch.manual_seed(0)
    cells = [(0, 0), (1, 0), (2, 0), (3, 0), (-2, 0)]
    options, features = GraphOptions(aggregation, hops=2), torch.randn(5, 8, requires_grad=True)
    on_diamonds(options.build(8, 4).eval(), options, cells, features)[0].sum().backward()
    assert features.grad.abs().sum(1).bool().tolist() == [True, True, True, False, False]


def test_the_graph_module_has_patch_gcns_size():
    aggregator = GraphOptions().build(1024, 768)
    assert sum(each.numel() for each in aggregator.parameters()) == 592_515 + 512 * 768 + 768


class Maps(nn.Module):
    def forward(self, x):
        return x * 2, x


def wrapped(**options):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 8, 2, 2), nn.BatchNorm2d(8), nn.Conv2d(8, 2, 1))
    return GNCAF(backbone, "1", (torch.zeros(1, 3, 8, 8),), feature_width=6, **options)


def inputs(reach=3):
    places, random = len(diamond(reach)), torch.Generator().manual_seed(1)
    neighbours = torch.randn(2, 41, 6, generator=random)[:, :places]
    return {"neighbours": neighbours, "present": torch.ones(2, places, dtype=torch.bool)}


def test_every_variant_differs_from_the_default_and_from_the_others():
    variants = [
        {},
        *({"graph": GraphOptions(kind)} for kind in ("gcn", "add", "mean", "attention")),
    ]
    variants += [
        {"fusion": kind} for kind in ("attention-without-residual", "concatenate", "multiply")
    ]
    models = [wrapped(**each).eval() for each in [*variants, {"graph": GraphOptions(hops=2)}]]
    for model in models:  # With no biases, a layer norm would hide how a sum differs from a mean.
        torch.manual_seed(0)
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                nn.init.normal_(parameter)
    outputs = torch.stack(
        [model(torch.ones(2, 3, 8, 8), **inputs(model.graph.reach)).flatten() for model in models]
    )
    assert torch.pdist(outputs).min() > 1e-2


def test_wrapping_leaves_the_backbones_mode_and_statistics_alone():
    norm = wrapped().backbone[1]
    assert norm.training and norm.num_batches_tracked == 0


def test_the_wrapper_compiles_as_one_graph():
    model, image = wrapped().eval(), torch.randn(2, 3, 8, 8)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(image, **inputs()), model(image, **inputs()))


def test_layouts_are_declared_and_never_guessed():
    example = (torch.zeros(1, 8, 4, 4),)
    with pytest.raises(ValueError, match="Declare it"):
        GNCAF(nn.Sequential(Maps()), "0", example, 6)
    model = GNCAF(nn.Sequential(Maps()), Bottleneck("0", index=1), example, 6)
    image = torch.randn(2, 8, 4, 4)
    untouched, fused = model(image, **inputs())
    assert (
        torch.equal(untouched, image * 2)
        and fused.shape == image.shape
        and not torch.equal(fused, image)
    )
    with pytest.raises(ValueError, match="ran 2 times"):
        GNCAF(nn.Sequential(*[nn.ReLU()] * 2), "0", example, 6)


def test_the_library_example_learns_what_only_neighbours_show():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_loop.py"))
    assert example["accuracy"] > 0.9


def test_it_takes_an_aggregator_and_a_fusion_of_ones_own():
    class Last(nn.Identity):
        def forward(self, neighbours, present):
            return neighbours[:, -1]

    class Sum(nn.Identity):
        def forward(self, tokens, context):
            return tokens + context[:, None]

    image, neighbours = torch.randn(2, 3, 4, 4), torch.randn(2, 5, 3)
    model = GNCAF(nn.Sequential(nn.Identity()), "0", (image,), 3, GraphOptions(Last, 1), Sum)
    found = model(image, neighbours=neighbours, present=torch.ones(2, 5, dtype=torch.bool))
    torch.testing.assert_close(found, image + neighbours[:, -1, :, None, None])

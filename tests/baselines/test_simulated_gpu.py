"""Every model on a simulated GPU, and planted faults that show what the simulation can see."""

from types import ModuleType

import pytest
import torch
from support.models import USUAL
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn import functional

from baselines import Scale, upsampling
from baselines.context.gncaf import GNCAFOptions
from baselines.contract import (
    ContractError,
    batch_for,
    build_untrained,
    check_for_gpu,
    example_batch,
)
from baselines.registry import Architecture, ModelSpec, find_model
from baselines.segmenter import Segmenter
from baselines.simulated_gpu import MAX_SCATTERED, scattered_values, simulate
from gncaf.encoders import ENCODERS

# A backbone with context holds the backbone's network, and is the network of its controls.
NETWORKS = [
    *(m.name for m in USUAL if m.context or not m.architecture.bottleneck),
    *("unet+context-map", "unet+memory-attention", "hooknet+wide"),
]


def planted(layer, **declared):
    class Network(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.stem, self.head = nn.Conv2d(3, 16, 1), nn.Conv2d(16, classes, 1)

        def forward(self, image):
            return self.head(layer(self.stem(image)))

    fields = vars(find_model("unet").architecture) | {"factory": Network, "bottleneck": "stem"}
    return ModelSpec(Architecture(**fields | declared))


def resampled(mode):
    return lambda x: functional.interpolate(functional.max_pool2d(x, 2), scale_factor=2, mode=mode)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, slope, x):
        context.save_for_backward(x)
        return x * (slope * x).sigmoid()

    @staticmethod
    def backward(context, gradient):
        return None, gradient * context.saved_tensors[0].sigmoid()


@pytest.mark.parametrize("name", NETWORKS)
def test_nothing_in_a_model_would_fail_or_be_slow_on_a_gpu(name):
    model = find_model(name)
    with torch.device("meta"):  # Without values, paper scale costs no more than any other.
        segmenter, batch = build_untrained(model, Scale()), batch_for(model, 256, 16)
    found = simulate(segmenter, batch, model.architecture.deterministic)
    assert (found.errors, found.slowdowns) == ([], [])


@pytest.mark.parametrize(
    ("aggregation", "fusion"),
    [("gcn", "concatenate"), ("mean", "multiply"), ("attention", "attention-without-residual")],
)
def test_nor_would_an_ablation(aggregation, fusion):
    options = GNCAFOptions(aggregation=aggregation, fusion=fusion)
    model = Segmenter(find_model("unet+gncaf"), 4, Scale(32, 8), options)
    found = simulate(model, example_batch(32, options.graph.reach, 16))
    assert (found.errors, found.slowdowns) == ([], [])


def test_a_fine_tuned_encoder_is_given_few_images_at_a_time():
    seen = []
    with torch.device("meta"):
        encoder, batch = ENCODERS["resnet18"].build(), example_batch(32, 3, 8)
        model = Segmenter(
            find_model("unet+gncaf"), 4, Scale(32, 8), None, 512, encoder=encoder, fine_tune=True
        )
        batch["neighbours"] = torch.zeros(8, 25, 224, 224, 3, dtype=torch.uint8)
    encoder.network.model = nn.Sequential(nn.Conv2d(3, 512, 224, device="meta"), nn.Flatten())
    encoder.network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    found = simulate(model, batch)
    assert (found.errors, found.slowdowns, set(seen)) == ([], [], {100})


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (lambda x: x + torch.ones(16, 1, 1), "[Dd]evice"),
        (lambda x: x + functional.adaptive_avg_pool2d(x, 2).mean(), "adaptive_avg_pool2d_backward"),
        (lambda x: x + functional.binary_cross_entropy(x.sigmoid(), x.sigmoid()), "autocast"),
        (lambda x: x.no_such_method() if x.is_cuda else x, "no_such_method"),
    ],
    ids=["host tensor", "not deterministic", "unsafe to autocast", "only on a GPU"],
)
def test_what_would_stop_a_run_fails(layer, words):
    with pytest.raises(ContractError, match=f"simulated GPU.*{words}"):
        check_for_gpu(planted(layer), Scale(32, 8))


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (lambda x: x / x.max().item(), "reads a value"),
        (lambda x: x + x[x > 0].mean(), "shape from values"),
        (lambda x: x + torch.ones(16, 1, 1).to(x.device), "copies between"),
        (lambda x: x + torch.tensor([1.0], device=x.device), "copies between"),
        (lambda x: x * float(x.detach().cpu().numpy().max()), "copies between"),
        (resampled("nearest"), "scatters 17 million"),
        (resampled("bilinear"), "scatters 67 million"),
    ],
)
def test_what_would_slow_a_run_is_named(layer, words):
    assert words in check_for_gpu(planted(layer), Scale())[0]


def test_custom_gradients_and_declared_kernels_pass_and_no_setting_is_left_changed():
    assert check_for_gpu(planted(lambda x: Swish.apply(1.0, x)), Scale(32, 8)) == []
    pooled = planted(lambda x: x + functional.adaptive_avg_pool2d(x, 2).mean(), deterministic=False)
    assert check_for_gpu(pooled, Scale(32, 8)) == []
    assert not (torch.are_deterministic_algorithms_enabled() or torch.is_autocast_enabled("cuda"))


def scattered_when_compiled(model, batch):
    """In the forward and backward graph that Inductor is handed. It must be one graph."""
    import torch._inductor.lowering  # The decompositions use it, and do not import it.
    from torch._inductor.decomposition import select_decomp_table

    class Traced(BaseException):
        pass

    def count(joint, *_, **__):
        raise Traced(
            sum(
                scattered_values(
                    node.target.overloadpacket.__name__,
                    torch.fx.map_arg(node.args, lambda each: each.meta.get("val")),
                )
                for node in joint.graph.nodes
                if isinstance(node.target, torch._ops.OpOverload)
            )
        )

    backend = aot_autograd(
        fw_compiler=None, partition_fn=count, decompositions=select_decomp_table()
    )
    torch.compiler.reset()
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(Traced) as traced:
            torch.compile(model.train().loss, backend=backend, fullgraph=True, dynamic=False)(batch)
    finally:
        torch.use_deterministic_algorithms(False)
    return traced.value.args[0]


@pytest.mark.parametrize(
    ("layer", "values"),
    [
        (resampled("nearest"), 1),
        (resampled("bilinear"), 4),
        (lambda x: upsampling.double_by_copies(functional.max_pool2d(x, 2)), 0),
        (lambda x: upsampling.resize_by_matrices(functional.avg_pool2d(x, 2), (32, 32), True), 0),
    ],
)
def test_the_simulation_counts_the_scatters_that_the_compiler_makes(layer, values):
    model, batch = build_untrained(planted(layer), Scale(32, 8)), example_batch(32)
    compiled = scattered_when_compiled(model, batch)
    assert compiled == simulate(model, batch).scattered == values * 2 * 16 * 32 * 32


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_model_compiles_to_one_graph_with_few_scatters(name, monkeypatch):
    """On CPU tensors, which are made to take the GPU's forms of upsampling."""

    def interpolate(x, size=None, align_corners=False, **_):
        if size is None:
            return upsampling.double_by_copies(x)
        return upsampling.resize_by_matrices(x, size, align_corners)

    monkeypatch.setattr(upsampling, "functional", gpu_forms := ModuleType("gpu_forms"))
    gpu_forms.interpolate = interpolate
    model = find_model(name)
    batch = batch_for(model, 256, 16)
    assert scattered_when_compiled(build_untrained(model, Scale()), batch) < MAX_SCATTERED

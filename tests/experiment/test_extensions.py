"""Plugins' context methods, aggregators, fusions and encoders, from the plan to prediction."""

import re
import shutil
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import tifffile
import torch
from safetensors.torch import save_file
from support.files import PINK, make_cohort, write
from support.hub import fetched

import benchmark
from baselines import register_context, register_encoder
from baselines.contract import build_untrained
from baselines.extensions import extensions
from baselines.plugins import load_plugins
from baselines.registry import RegistryError, find_model, unregister
from baselines.scale import Scale
from benchmark.errors import UserError
from benchmark.execution.launch import launch
from benchmark.execution.local import Local
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans, plans_for
from benchmark.inference.run_folder import check_can_predict
from benchmark.training.device import Device
from benchmark.training.settings import EncoderOptions
from benchmark.training.sources import Sources
from gncaf.encoders import ENCODERS

ROOT = Path(__file__).parents[2]
CONTEXT, MODEL = ROOT / "examples/my_context.py", ROOT / "examples/my_model.py"
PARTS = """
from pathlib import Path
from torch import nn
from baselines import register_aggregator, register_encoder, register_fusion

@register_encoder("tiny", width=6, size=32, weights=Path(__file__).with_name("tiny.safetensors"))
def tiny():
    import layers
    return nn.Sequential(nn.Conv2d(3, 6, 1), layers.Last(), nn.AvgPool2d(32), nn.Flatten())

@register_aggregator("own")
class Own(nn.Linear):
    def __init__(self, feature_width, width, options):
        super().__init__(feature_width, width)
    def forward(self, neighbours, present):
        return super().forward(neighbours[:, 0])

@register_fusion("sum")
class Sum(nn.Identity):
    def forward(self, tokens, context):
        return tokens + context[:, None]
"""


@pytest.fixture(autouse=True)
def forget_plugins():
    yield
    load_plugins()


@pytest.fixture
def parts(tmp_path):
    write(tmp_path / "parts/layers.py", "from torch.nn import ReLU as Last")
    weights = {"0.weight": torch.linspace(-1, 1, 18).view(6, 3, 1, 1), "0.bias": torch.ones(6)}
    save_file(weights, tmp_path / "parts/tiny.safetensors")
    return write(tmp_path / "parts/parts.py", PARTS)


@pytest.fixture
def plan(root, workspace):
    make_cohort(root, slides=3)

    def plan(models, *plugins, **settings):
        settings |= {"steps": 2, "batch_size": 2, "validations": 1, "standardise_features": False}
        options = RunOptions.of(
            scale="demo", data=root, models=models, settings=settings, plugins=plugins
        )
        return make_plans("smoke", options, workspace)

    return plan


def finish(plans):
    [table] = launch(plans, Local([Device("cpu", 1)]))
    assert [run.failure for _, run in table.runs if not run.result] == []
    return [run for _, run in table.runs]


def test_the_docs_show_the_example_which_is_short():
    assert f"```python\n{CONTEXT.read_text()}```" in (ROOT / "docs/context.md").read_text("utf-8")
    assert len(CONTEXT.read_text().splitlines()) < 20


def test_three_plugins_make_one_run_which_predicts_from_its_copies(plan, parts, tmp_path):
    context = Path(shutil.copy(CONTEXT, tmp_path))
    plugins = MODEL, context, parts
    plans = plan(["my-net+mine"], *plugins, encoder="tiny", hops=1)
    original = context.read_text()
    write(context, "raise SystemExit")  # The job runs the bytes that were hashed.
    [run] = finish(plans)
    assert "mine read frozen tiny features within 1 hops" in run.result.run.descriptions["context"]

    write(context, original + "\n")
    assert plan(["my-net+mine"], *plugins, encoder="tiny", hops=1)[0].runs[0].folder != run.folder
    with pytest.raises(UserError, match="needs the plugin") as refusal:
        benchmark.load_model(run.folder, plugins=plugins)
    with pytest.raises(UserError, match=r"needs other slides. Use a \+theirs run"):
        shuffled = run.result.run.model_copy(update={"model": "unet+theirs-shuffled"})
        check_can_predict(run.folder, shuffled)
    shutil.rmtree(parts.parent)
    copies = re.findall(r"--plugin (\S+)", str(refusal.value))
    assert [Path(each).name for each in copies] == [each.name for each in plugins]
    model, image = benchmark.load_model(run.folder, plugins=copies), np.full((300, 300, 3), PINK)
    probabilities = model.predict(image.astype(np.uint8), mpp=1, skip_glass=False)
    assert probabilities.shape == (2, 300, 300) and 0 < probabilities.min() < 1


def test_a_run_has_the_code_of_the_parts_that_it_uses_in_its_key(plan, parts):
    chosen = {"encoder": "tiny", "aggregation": "own", "fusion": "sum"}
    [run] = finish(before := plan(["my-net+gncaf"], MODEL, parts, **chosen))
    backbone = 32 * (3 * 64 + 1) + 2 * 32 + 2 * (32 * 64 + 1)
    assert run.result.run.parameters == backbone + 32 * (6 + 1)
    write(parts.with_name("layers.py"), "from torch.nn import ReLU as Last  # Edited.")
    after = plan(["my-net+gncaf"], MODEL, parts, **chosen)
    old, new = (plans[0].runs[0].config for plans in (before, after))
    assert old.key != new.key and old.model.encoder.key != new.model.encoder.key
    spec = find_model("unet+gncaf")
    assert spec.using({"fusion": "attention"}).plugins == []
    assert [each.file for each in spec.using({"fusion": "sum"}).plugins] == [parts]


def test_the_map_predicts_with_the_finer_features_that_it_was_trained_on(plan, root):
    fetched(ENCODERS["resnet18"].weights)
    [run] = finish(plan(["unet+context-map"]))
    assert "features (with finer ones)" in run.result.run.descriptions["context"]
    [name] = run.result.counts
    image = tifffile.imread(root / f"slides/{name}.tif")
    predicted = benchmark.load_model(run.folder, inference="grid").predict(image, mpp=1).argmax(0)
    assert predicted.sum() == np.sum(run.result.pooled("tissue"), axis=0)[1]


def test_tables_take_what_plugins_add(parts, workspace):
    def added(suite):
        [plain] = plans_for(suite, RunOptions.of(), workspace)
        [plan] = plans_for(suite, RunOptions.of(plugins=[MODEL, CONTEXT, parts]), workspace)
        return [row.label for row in plan.rows[len(plain.rows) :]]

    assert sorted(added("table1")) == [
        *("H2Former+mine", "Swin-UNet+mine", "TransUNet+mine"),
        *("my-net", "my-net+GNCAF", "my-net+mine"),
    ]
    changes = "aggregation=own", "encoder=tiny", "fusion=sum"
    assert added("table2") == [f"TransUNet+GNCAF ({each})" for each in changes]


def test_a_scripts_method_has_its_own_settings_and_travels_by_value(workspace):
    @register_context("scaled", hops=1, settings={"gain": 1.0})
    class Scaled(torch.nn.Module):
        def __init__(self, feature_width, width, gain):
            super().__init__()
            self.gain = gain

    try:
        options = RunOptions.of(models=["unet", "unet+scaled"], settings={"gain": 3}, scale="demo")
        [plan] = plans_for("table1", options, workspace)
        plain, row = plan.rows
        assert row.settings.changed("demo") == {"gain": 3} and not plain.settings.changed("demo")
        with pytest.raises(UserError, match="gain"):
            plans_for("table1", RunOptions.of(settings={"gain": "high"}), workspace)
        sent = cloudpickle.dumps((row.spec, row.settings.context))
        unregister(row.spec.plugins[0])
        spec, context = cloudpickle.loads(sent)

        assert build_untrained(spec, Scale(32, 8), context).network.method.gain == 3
    finally:
        for suffix in ("", "-self", "-shuffled"):
            unregister(find_model(f"unet+scaled{suffix}").plugins[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"gncaf", hops=1', "'gncaf' is taken"),
        ('"a+b", hops=1', "cannot name"),
        ('"mine", hops=1, settings={"fusion": "sum"}', "'fusion', which is taken"),
        ('"mine", hops=0', "hops must be"),
        ('"mine", hops=1, description="{nothing}"', "braces"),
        ('"mine", hops=1, settings={"steps": 2}', "'steps', which is taken"),
    ],
)
def test_a_bad_declaration_is_named(arguments, message, tmp_path, workspace):
    plugin = write(tmp_path / "bad.py", CONTEXT.read_text().replace('"mine", hops=2', arguments))
    with pytest.raises((RegistryError, UserError), match=message):
        plans_for("table1", RunOptions.of(plugins=[plugin]), workspace)


def test_a_plugins_two_encoders_never_share_features(plan, parts):
    """They have one file of weights, and outputs so close that their revisions have one name."""
    second = """
@register_encoder("near", width=6, size=32, weights=Path(__file__).with_name("tiny.safetensors"))
def near():
    return tiny().append(nn.Threshold(1e-3, 1e-3))
"""
    write(parts, PARTS + second)
    plans = [plan(["my-net+gncaf"], MODEL, parts, encoder=name) for name in ("tiny", "near")]
    one, other = (each[0].runs[0].config for each in plans)
    assert one.model.encoder.key != other.model.encoder.key and one.key != other.key


def test_an_encoder_never_gets_the_weights_of_a_model_of_its_name(parts):
    load_plugins([parts])
    (sources := Sources({})).pretrained("tiny", ENCODERS["resnet18"].weights)
    with pytest.raises(UserError, match="tiny names both a model and an encoder"):
        sources.encoder(EncoderOptions(encoder="tiny"))


def test_a_run_is_refused_once_its_scripts_encoder_computes_something_else(plan, parts):
    def register(slope):
        @register_encoder("scripted", width=6, size=32, weights=parts.with_name("tiny.safetensors"))
        def encoder():
            nn = torch.nn
            layers = nn.Conv2d(3, 6, 1), nn.LeakyReLU(slope), nn.AvgPool2d(32), nn.Flatten()
            return nn.Sequential(*layers)

    register(0)
    try:
        [run] = finish(plan(["my-net+gncaf"], MODEL, encoder="scripted"))
        benchmark.load_model(run.folder, plugins=MODEL)
        register(0.5)
        with pytest.raises(UserError, match="no longer computes"):
            benchmark.load_model(run.folder, plugins=MODEL)
    finally:
        unregister(extensions({"encoder": "scripted"})[0].plugin)

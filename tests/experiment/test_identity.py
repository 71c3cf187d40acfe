"""A result is what its key says: its seed, its code, the files that the code reads, its weights."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.files import make_cohort, write
from typer import BadParameter

import baselines
from baselines.plugins import load_plugins
from baselines.registry import find_model, unregister
from benchmark.cli.options import pairs
from benchmark.errors import UserError
from benchmark.execution.launch import launch
from benchmark.execution.local import Local
from benchmark.experiment import identity
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans
from benchmark.inference.trained import TrainedRun
from benchmark.training.checkpoints import History
from benchmark.training.device import Device
from benchmark.training.features import SlideEncoder
from benchmark.training.model_config import ModelConfig
from benchmark.training.settings import EncoderOptions, NetworkOptions
from benchmark.training.sources import Sources

CPU = Device("cpu", 1)
PLUGIN = """
import json, sys
from pathlib import Path
from torch import nn
from baselines import register

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "lib"))

@register("{name}")
def build(classes):
    import layers, shared
    width = layers.WIDTH + shared.EXTRA + json.loads((HERE / "config.json").read_text())["more"]
    return nn.Sequential(nn.Conv2d(3, width, 1), nn.Dropout(), nn.Conv2d(width, classes, 1))
"""


def write_plugin(folder, name="net", width=2):
    write(folder / "lib/shared.py", "EXTRA = 0")
    write(folder / "src/layers.py", f"WIDTH = {width}")
    write(folder / "src/config.json", '{"more": 0}')
    return write(folder / "src/plugin.py", PLUGIN.format(name=name))


def parameters(width):
    return 4 * width + 2 * (width + 1)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("cohort"), slides=3)


@pytest.fixture
def plan(cohort, workspace):
    def plan(models, *plugins, seeds=(0,), weights=None, **settings):
        settings = {"steps": 1, "batch_size": 2, "validations": 1} | settings
        options = RunOptions.of(
            scale="demo", data=cohort, models=models, seeds=seeds, settings=settings,
            weights=weights, plugins=plugins,
        )  # fmt: skip
        return make_plans("smoke", options, workspace)

    yield plan
    load_plugins()


def finish(plans):
    [table] = launch(plans, Local([CPU]))
    return [run for _, run in table.runs]


def test_each_seed_has_its_own_initial_weights_and_dropout(plan, tmp_path):
    plugin = write(
        tmp_path / "draws.py",
        """
import random, numpy, torch
from baselines import register

@register("draws")
class Draws(torch.nn.Conv2d):
    def __init__(self, classes):
        super().__init__(3, classes, 1)
        self.register_buffer("at_start", self.draw())
        self.register_buffer("in_step", torch.zeros(3))
    def draw(self):
        return torch.tensor([torch.rand(()), numpy.random.rand(), random.random()]).float()
    def forward(self, image):
        if self.training:
            self.in_step.copy_(self.draw())
        return super().forward(image)
""",
    )
    runs = finish(plan(["draws"], plugin, seeds=(0, 1, 2)))
    saved = [load_file(run.folder / "model.safetensors") for run in runs]
    draws = torch.cat(
        [each[f"network.{name}"] for each in saved for name in ("at_start", "in_step")]
    )
    assert len(set(draws.tolist())) == 18


def test_two_plugins_each_get_their_own_modules(plan, tmp_path):
    plugins = write_plugin(tmp_path / "a", "a", 2), write_plugin(tmp_path / "b", "b", 64)
    runs = finish(plan(["a", "b"], *plugins))
    assert [run.result.run.parameters for run in runs] == [parameters(2), parameters(64)]
    for name, width in (("a", 2), ("b", 64), ("a", 2)):
        assert find_model(name).architecture.build(2, None)[0].out_channels == width


def test_jobs_run_the_code_that_was_hashed_or_stop(plan, tmp_path):
    plugin = write_plugin(tmp_path)
    plans = plan(["net"], plugin, seeds=(0, 1))
    write(tmp_path / "src/layers.py", "WIDTH = 9")
    write(plugin, plugin.read_text().replace("width = ", "width = 5 + "))
    runs = finish(plans)
    assert [run.result.run.parameters for run in runs] == [parameters(2)] * 2
    assert (runs[0].folder / "plugin/src/layers.py").read_text() == "WIDTH = 2"

    plans = plan(["net"], plugin)
    write(tmp_path / "src/config.json", '{"more": 3}')
    [run] = finish(plans)
    assert not run.result and "config.json has changed" in run.failure


def test_whatever_a_plugin_imports_or_opens_is_part_of_its_key(plan, tmp_path):
    def key(folder="first"):
        return plan(["net"], tmp_path / folder / "src/plugin.py")[0].runs[0].config.key

    write_plugin(tmp_path / "first")
    keys = [key()]
    shutil.copytree(tmp_path / "first", tmp_path / "moved")
    write(tmp_path / "moved/src/notes.py", "never imported")
    assert key("moved") == keys[0]
    for file, text in (("src/config.json", '{"more": 1}'), ("lib/shared.py", "EXTRA = 1")):
        write(tmp_path / "first" / file, text)
        keys.append(key())
    assert len(set(keys)) == 3


def test_weights_that_a_plugin_reads_outside_python_are_part_of_its_key(plan, tmp_path):
    plugin = write(
        tmp_path / "loads.py",
        f"""
from safetensors.torch import load_file
from torch import nn
from baselines import register

@register("loads")
def build(classes):
    net = nn.Conv2d(3, classes, 1)
    net.load_state_dict(load_file({str(tmp_path / "start.safetensors")!r}), strict=False)
    return net
""",
    )
    planned = []
    for value in (1.0, 2.0):
        save_file({"bias": torch.tensor([0, value])}, tmp_path / "start.safetensors")
        planned.append(plan(["loads"], plugin))
    assert planned[0][0].runs[0].config.key != planned[1][0].runs[0].config.key
    assert "other weights" in finish(planned[0])[0].failure


def test_a_trained_run_takes_only_its_own_code_and_weights(plan, tmp_path):
    plugin = write_plugin(tmp_path)
    write(
        plugin,
        plugin.read_text().replace("nn.Dropout()", "nn.Hardtanh(0, float(os.environ['TOP']))"),
    )
    write(plugin, "import os\nos.environ.setdefault('TOP', '9')\n" + plugin.read_text())
    first, second = (run.folder for run in finish(plan(["net"], plugin, seeds=(0, 1))))
    (first / ".ipynb_checkpoints").mkdir()
    TrainedRun(first, CPU, [plugin])
    write(tmp_path / "lib/shared.py", "EXTRA = 0  # Edited.")
    with pytest.raises(UserError, match="needs the plugin that it was trained with"):
        TrainedRun(first, CPU, [plugin])

    copy = [first / "plugin/src/plugin.py"]
    TrainedRun(first, CPU, copy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOP", "0.001")
        with pytest.raises(UserError, match="no longer computes"):
            TrainedRun(first, CPU, copy)
    shutil.copy(second / "model.safetensors", first)
    with pytest.raises(UserError, match="not the file that this run trained"):
        TrainedRun(first, CPU, copy)


def test_a_model_that_a_script_registers_is_as_declared_and_hashed(plan):
    records = []
    for width in (2, 3):

        @baselines.register("scripted", pretrained_on_tcga=True)
        def build(classes, width=width):
            return torch.nn.Sequential(torch.nn.Conv2d(3, width, 1), torch.nn.Conv2d(width, 2, 1))

        records.append(finish(plan(["scripted"]))[0].result.run)
    unregister(find_model("scripted").architecture.plugin)
    assert [(each.saw_tcga, each.parameters) for each in records] == [
        (True, parameters(2)),
        (True, parameters(3)),
    ]
    assert records[0].plugin.digest


def test_editing_a_class_that_a_scripts_factory_returns_makes_a_new_run(plan):
    def key(factor):
        class Net(torch.nn.Conv2d):
            def forward(self, image):
                return super().forward(image * factor)

        @baselines.register("scripted")
        def build(classes):
            return Net(3, classes, 1)

        return plan(["scripted"])[0].runs[0].config.key

    keys = [key(1), key(0), key(1)]
    unregister(find_model("scripted").architecture.plugin)
    assert keys[0] == keys[2] != keys[1]


def test_a_built_in_model_is_revised_by_what_it_computes(workspace, monkeypatch):
    def revision(release, **replacements):
        monkeypatch.setattr(identity, "LIBRARY_DIGEST", release)
        for name, layer in replacements.items():
            monkeypatch.setattr(torch.nn, name, layer)
        config = ModelConfig(find_model("unet"), 2, NetworkOptions.at("demo"))
        return identity._probe_model(config, workspace, CPU, print).revision

    first = revision("a")
    assert revision("b", ReLU=lambda inplace: torch.nn.LeakyReLU(0)) == first
    slower = revision("c", BatchNorm2d=partial(torch.nn.BatchNorm2d, momentum=0.099))
    leaky = revision("d", ReLU=lambda inplace: torch.nn.LeakyReLU())
    assert len({first, slower, leaky, *"abcd"}) == 7


@pytest.mark.slow
def test_an_edited_clone_retrains_only_if_the_outputs_change(cohort, tmp_path):
    for name in ("baselines", "gncaf", "benchmark"):
        source = Path(baselines.__file__).parents[1] / name
        shutil.copytree(source, tmp_path / name)
    # With no main guard, as people write scripts.
    write(
        tmp_path / "script.py",
        f"""
from pathlib import Path
from benchmark.experiment.plan import RunOptions, make_plans
from benchmark.workspace import Workspace
options = RunOptions.of(scale="demo", data={str(cohort)!r}, models="unet")
[plan] = make_plans("smoke", options, Workspace.at(Path("w")))
print(plan.runs[0].config.key)
""",
    )

    def key_after(old, new):
        layers = tmp_path / "baselines/layers.py"
        assert old in layers.read_text("utf-8")
        write(layers, layers.read_text("utf-8").replace(old, new))
        return subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path)

    first = key_after("", "")
    assert key_after("nn.ReLU(inplace=True)", "nn.ReLU()") == first
    assert key_after("nn.ReLU()", "nn.LeakyReLU()") != first


def test_a_users_weights_are_named_and_of_unknown_pretraining(plan, tmp_path):
    published = Sources({}).encoder(EncoderOptions.at("demo")).weights.path
    state = load_file(published)
    save_file(state | {"bn1.bias": state["bn1.bias"] + 1}, other := tmp_path / "other.safetensors")
    [copied] = plan(["unet+gncaf"], weights={"resnet18": Path(shutil.copy(published, tmp_path))})
    assert copied.runs[0].config.model.saw_tcga is False

    plans = plan(["unet+gncaf"], weights={"resnet18": other}, fast=False)
    record = finish(plans)[0].result.run
    assert (record.encoder, record.saw_tcga) == ("resnet18 (own weights other.safetensors)", None)
    assert record.hardware["feature_precision"] == "float32"
    TrainedRun(plans[0].runs[0].folder, CPU)

    plans = plan(["unet+gncaf"], weights={"resnet18": other}, encoder_size=32)
    shutil.copyfile(published, other)
    with pytest.raises(UserError, match=r"other\.safetensors has changed"):
        finish(plans)


def test_without_fast_features_are_float32_and_stored_apart(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    fast = Sources({}).encoder(EncoderOptions.at("demo"))
    plain = Sources({}).encoder(EncoderOptions.at("demo"), fast=False)
    images = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    torch.testing.assert_close(SlideEncoder(plain, CPU).features(images), plain.build()(images))
    assert plain.key != fast.key


@pytest.mark.parametrize(
    ("name", "size"), [("uni2-h", 70), ("uni", 64), ("vit_tiny_patch16_224", 224)]
)
def test_at_demo_scale_an_encoder_gets_a_size_that_it_can_read(name, size):
    source = Sources({}).encoder(EncoderOptions.at("demo", {"encoder": name}))
    with torch.device("meta"):
        assert (
            source.build(pretrained=False)(torch.zeros(1, size, size, 3)).shape[1] == source.width
        )
    assert source.size == size
    with pytest.raises(UserError, match="cannot read 100 px"):
        Sources({}).encoder(EncoderOptions(encoder=name, encoder_size=100))


def test_one_validation_cannot_show_that_a_run_is_still_improving():
    assert not History(curve=[{"step": 1, "loss": 1, "mf1": 50}]).still_improving


def test_an_ambiguous_row_is_refused(tmp_path, workspace):
    rows = '{ label = "Two hops", model = "unet" }, { label = "Two more", model = "hooknet" }'
    suite = write(tmp_path / "mine.toml", f"rows = [{rows}]")
    with pytest.raises(UserError, match="'Two hops', 'Two more'"):
        make_plans(str(suite), RunOptions.of(rows="two"), workspace)


def test_no_value_on_the_command_line_is_dropped_unseen(cli, tmp_path):
    assert "--seeds" in cli("run", "--seeds", "0", "--seeds", "1", status=2, cwd=tmp_path).stderr
    with pytest.raises(BadParameter, match="steps is given two values"):
        pairs("--set", ["steps=1", "steps=2"])


def test_a_baselines_py_in_the_current_folder_hides_nothing(cli, tmp_path):
    write(tmp_path / "baselines.py", "raise ValueError")
    assert "No model is called" in cli("run", "--models", "x", status=1, cwd=tmp_path).stderr

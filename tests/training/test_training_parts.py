"""A plugin's loss and augmentation, from the example in the docs."""

import importlib
import re
from pathlib import Path

import pytest
import torch
from support.files import make_cohort, write

from baselines import register_augmentation, register_loss
from baselines.extensions import extensions, remove_extensions
from baselines.losses import cross_entropy, soft_dice
from baselines.plugins import load_plugins
from baselines.registry import find_model
from baselines.training_parts import AUGMENTATIONS
from benchmark.errors import UserError
from benchmark.execution.launch import launch
from benchmark.execution.local import Local
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans, plans_for
from benchmark.training.device import Device

DOCS = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
[EXAMPLE] = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
SHORT = {"steps": 1, "batch_size": 2}


@pytest.fixture
def plugin(tmp_path):
    """The example, whose augmentation also imports a module once it is called."""
    write(tmp_path / "plugin/amount.py", "AMOUNT = 0.2")
    lazy = "    from amount import AMOUNT\n    return images * (1 - AMOUNT"
    text = EXAMPLE.replace("    return images * (1 - 0.2", lazy)
    yield write(tmp_path / "plugin/parts.py", text)
    load_plugins()


def test_its_code_is_in_the_key_and_runs_as_it_was_planned(plugin, root, workspace):
    def planned(plugins=plugin, **settings):
        asked = {"scale": "demo", "data": root, "models": "unet", "plugins": plugins}
        return make_plans("table1", RunOptions.of(**asked, settings=SHORT | settings), workspace)

    def key(plans):
        return plans[0].runs[0].config.key

    make_cohort(root)
    assert key(planned(())) == key(planned())
    plans = planned(loss="mostly-dice", augmentation="stain+dim")
    write(plugin.with_name("amount.py"), "AMOUNT = None")
    [table] = launch(plans, Local([Device("cpu", 1)]))
    [(_, record)] = table.records
    assert "a tenth of the cross-entropy" in record.descriptions["training"]
    assert "eosin, then by random dimming" in record.descriptions["training"]
    assert (plans[0].runs[0].folder / "plugin/amount.py").read_text("utf-8") == "AMOUNT = 0.2"
    assert key(planned(loss="mostly-dice", augmentation="stain+dim")) != key(plans)


def test_it_cannot_be_tuned(plugin, workspace):
    options = RunOptions.of(plugins=plugin, tune={"augmentation": ["stain", "stain+dim"]})
    with pytest.raises(UserError, match="a plugin's augmentation cannot be a candidate"):
        plans_for("table1", options, workspace)


def _key(root, workspace, plugins=(), **settings):
    options = RunOptions.of(
        scale="demo", data=root, models="unet", plugins=plugins, settings=SHORT | settings
    )
    return make_plans("table1", options, workspace)[0].runs[0].config.key


def test_a_scripts_parts_are_known_by_what_they_compute(root, workspace):
    def key(weight=1, share=0.1):
        @register_loss("scripted")
        def loss(logits, mask):
            return cross_entropy(logits, mask) + weight * soft_dice(logits, mask)

        @register_augmentation("scripted")
        def augment(images, random):
            return images.where(random[:, :1, None, None] > share, 1 - images)

        return _key(root, workspace, loss="scripted", augmentation="scripted")

    make_cohort(root)
    try:
        first, *edited, again = key(), key(weight=1.1), key(share=0.12), key()
    finally:
        for each in extensions({"loss": "scripted", "augmentation": "scripted"}):
            remove_extensions(each.plugin)
    assert first == again and len({first, *edited}) == 3


def test_a_module_that_only_a_rare_branch_imports_is_hashed(plugin):
    def digest(file, text):
        write(plugin.parent / file, text)
        load_plugins([plugin])
        return extensions({"loss": "mostly-dice"})[0].plugin.digest

    write(plugin, plugin.read_text("utf-8") + "def rare():\n    from more.deep import x\n")
    write(plugin.parent / "more/deep.py", "from . import deeper")
    first = digest("more/deeper.py", "x = 1")
    assert first == digest("unused.py", "") != digest("more/deeper.py", "x = 2")


def test_an_import_within_a_function_finds_its_own_plugins_module(plugin, tmp_path):
    write(tmp_path / "other/amount.py", "AMOUNT = 0.9")
    model = "import amount, baselines\nbaselines.register('other')(lambda classes: None)"
    load_plugins([write(tmp_path / "other/model.py", model), plugin])
    with find_model("other").using({"augmentation": "dim"}).running():
        dimmed = AUGMENTATIONS["dim"].apply(torch.ones(1, 3, 1, 1), torch.ones(1, 16))
        assert importlib.import_module("amount").AMOUNT == 0.9
    assert dimmed.mean().item() == pytest.approx(0.8)

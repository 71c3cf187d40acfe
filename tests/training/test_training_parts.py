"""A plugin's loss and augmentation, from the example in the docs."""

import re
from pathlib import Path

import pytest
from support.files import make_cohort, write

from baselines.plugins import load_plugins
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

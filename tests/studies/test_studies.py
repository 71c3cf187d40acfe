"""An invented study, written as data files alone, outside the package."""

import re

import pytest
from support import invented
from support.files import make_cohort, write

from benchmark.datasets.card import find_card
from benchmark.errors import UserError
from benchmark.experiment.suite import find_suite
from benchmark.reporting.claims import judge
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.published import beside_published, departures, study_of
from benchmark.studies.study import built_in_studies, built_in_suites

STUDY = """
name = "lantern"
source = "the Lantern study"
datasets = ["glands"]
mpp = 1
patch_size = 256
scope = "tissue"
settings = { steps = 2 }

[[claims]]
text = "Two steps beat one"
contrasts = [{ better = "tiny", worse = "tiny", change = { steps = 1 } }]
"""
PUBLISHED = """
[tables.table1]
title = "Steps"
datasets = ["elsewhere", "glands"]
metrics = ["mIoU"]
rows = [
    { id = "brief", label = "Brief", scores = [11.11, 41.25] },
    { id = "tiny", label = "Tiny", scores = [22.22, 63.75] },
]
"""
SUITE = """
title = "Steps"
datasets = ["glands"]
settings = { steps = 2, validations = 1, batch_size = 2, size = 32 }
rows = [{ label = "Brief", model = "tiny", settings = { steps = 1 } }, "tiny"]
"""
MODEL = """
from torch import nn
from baselines import register

@register("tiny")
def tiny(classes):
    return nn.Conv2d(3, classes, 1)
"""


@pytest.fixture
def study(tmp_path):
    for name, text in (("study", STUDY), ("published", PUBLISHED), ("table1", SUITE)):
        write(tmp_path / f"lantern/{name}.toml", text)
    return tmp_path / "lantern"


def edit(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")


def results(study, **options):
    suite = find_suite(str(study / "table1.toml"))
    rows = [("tiny", 0.5, {"steps": 1}), ("tiny", 0.7, {"steps": 2})]
    rows += [("transunet+gncaf", 0.7, {"steps": 2}), ("hooknet", 0.5, {"steps": 2})]
    table = invented.results_table(
        invented.cohort("glands"), rows, suite=suite.name, study=suite.study, **options
    )
    table.rows[0].id, table.authors_labels = "brief", ["glands"]
    return table


def test_a_study_gets_its_own_report_from_run_and_report(study, root, tmp_path, cli):
    card = make_cohort(root) / "dataset.toml"
    edit(card, f'name = "{find_card(str(root)).name}"', 'name = "glands"')
    write(plugin := tmp_path / "tiny.py", MODEL)
    common = "--suite", study / "table1.toml", "--workdir", tmp_path / "work", "--json"
    flags = "--data", root, "--plugin", plugin, "--seeds", 0, "--jobs", 1, "--device", "cpu"
    ran = cli("run", *common, *flags, "--authors-labels", "glands").json
    [markdown] = (tmp_path / "work").glob("reports/lantern-table1/*.md")
    page = markdown.read_text("utf-8")
    [ours] = (s["mIoU"] for s in ran["scores"] if s["scope"] == "tissue" and s["label"] == "Brief")
    assert f"| Brief | 41.25 | {ours:.2f} | {ours - 41.25:+.2f} |" in page
    assert re.search(r"\| Two steps beat one \| .* \| inconclusive \(one \w+\) \|", page)
    assert "steps=1 in place of 2, for Brief." in page
    assert not re.search("GNCAF|2505|HookNet", page)

    edit(study / "published.toml", "41.25", "42.75")
    cli("report", *common)
    assert "| Brief | 42.75 |" in markdown.read_text("utf-8")


def test_a_study_is_judged_on_its_own_claims_alone(study):
    ours = results(study)
    [judgement] = judge([Analysis(ours)])["tissue"]
    assert (judgement.claim, str(judgement)) == ("Two steps beat one", "supported")
    assert departures(study_of(ours), [ours]) == ["steps=1 in place of 2, for tiny {'steps': 1}."]

    other = invented.results_table(invented.cohort(), [("unet", 0.5)])
    both = judge([Analysis(ours), Analysis(other)])["tissue"]
    assert [str(each) for each in both] == ["supported", *["not run"] * 8]


def test_a_demo_is_never_set_beside_a_studys_figures(study):
    demo = results(study, scale="demo")
    assert not list(beside_published(demo))
    assert str(judge([Analysis(demo)])["tissue"][0]) == "supported on this cohort"


def test_a_study_sets_its_own_resolution(study):
    edit(study / "study.toml", "mpp = 1", "mpp = 0.5")
    [table] = beside_published(results(study))
    assert [str(cell) for cell in table.body[1].cells[::2]] == ["63.75", "not comparable"]
    assert "not 256 px at 0.5 µm/px" in table.caption


def test_a_studys_suite_of_tables_takes_the_studys_own(study):
    write(study / "all.toml", 'tables = ["table1"]')
    [table] = find_suite(str(study / "all.toml")).parts
    assert (table.name, table.study) == ("lantern-table1", study)


def test_a_study_that_has_gone_is_named(study):
    table = results(study)
    study.rename(study.with_name("moved"))
    with pytest.raises(UserError, match="lantern, the study of lantern-table1, is gone"):
        study_of(table)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("study", "[[claims]]", "[[claims]", "cannot be read"),
        ("study", "contrasts", "contrast", "claims.0.contrasts: Field required"),
        ("study", "mpp = 1", "mpp = 1\nformat = 2", "format"),
        ("study", '"lantern"', '"../lantern"', "name"),
        ("published", "11.11, ", "", "row 'brief' needs each dataset's metrics"),
        ("published", "11.11, 41.25", "0.11, 0.41", "in percent"),
        ("published", 'id = "tiny"', 'id = "brief"', "its own id"),
        ("published", 'id = "tiny"', 'id = "tiny", backbone = "none"', "backbone"),
        ("table1", 'label = "Brief", ', "", "several rows would meet the published row 'tiny'"),
    ],
)
def test_a_bad_file_is_named_before_anything_runs(study, name, old, new, cause):
    edit(study / f"{name}.toml", old, new)
    with pytest.raises(UserError, match=rf"{name}\.toml.*{cause}"):
        find_suite(str(study / "table1.toml"))


def test_every_built_in_figure_and_claim_has_its_rows():
    rows = {name: find_suite(name).rows for name in built_in_suites()}
    models = {row.model for each in rows.values() for row in each}
    for study in built_in_studies():
        for name, table in study.tables.items():
            assert sorted(row.id for row in table.rows) == sorted(row.id for row in rows[name])
        for claim in study.claims:
            assert {name for c in claim.contrasts for name in (c.better, c.worse)} <= models

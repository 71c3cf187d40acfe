"""What an ensemble's result says of its members, and which members it may have."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from support import invented
from support.invented_folds import fold_results

from benchmark.errors import UserError
from benchmark.inference.ensemble import ensemble_record
from benchmark.leaderboard.entries import make_entry
from benchmark.prediction import evaluation
from benchmark.reporting.costs import cost_table
from benchmark.reporting.results_table import table_of
from benchmark.scoring.results import RECORD_FILE, EncoderCost, Search

COHORT = invented.cohort()


def ensemble(*results):
    members = {Path(str(number)): each.run for number, each in enumerate(results)}
    record = ensemble_record(members, {tuple(members): []})
    return invented.result(COHORT).model_copy(update={"run": record, "tested_on": COHORT})


def test_every_cohort_that_a_member_was_trained_on_is_named():
    result = ensemble(invented.result(invented.cohort("other", first=50)), invented.result(COHORT))
    assert make_entry([result], "both", None).trained_on == "OTHER and TCGA-COAD"
    assert result.run.cohort.name == "other+tcga-coad"


def test_one_members_search_is_not_the_ensembles():
    search = Search(candidates={"steps": [1, 2]}, choices=[])
    tuned = invented.result(COHORT, search=search, changed={"steps": "best of 1 / 2"})
    assert make_entry([ensemble(tuned, invented.result(COHORT))], "x", None).search is None
    assert make_entry([ensemble(tuned, tuned)], "x", None).search == search


@pytest.mark.parametrize(
    ("first", "encoder", "millions"),
    [("unet", None, None), ("unet+gncaf", "resnet18", None), ("unet+gncaf", "uni", 300)],
)
def test_an_encoders_cost_is_given_only_if_it_is_that_of_all_members(first, encoder, millions):
    cost = EncoderCost(parameters=300_000_000, flops=1, seconds=1)
    result = ensemble(
        invented.result(COHORT, first, encoder=encoder, encoder_cost=encoder and cost),
        invented.result(COHORT, "unet+gncaf", encoder_cost=cost),
    )
    table = table_of("s", "t", [(Path(), result)])
    assert cost_table(table, table.columns[0]).body[0].cells[1].value == str(millions or "–")


def test_on_a_splits_test_slides_no_member_may_have_seen_any_test_patient(tmp_path):
    def cohort(tested):
        slides = [
            SimpleNamespace(
                entry=SimpleNamespace(id=f"s{number}", patient=f"s{number}"),
                index=SimpleNamespace(fingerprint=None),
            )
            for number in range(12)
        ]
        card = SimpleNamespace(name="mine")
        return SimpleNamespace(card=card, slides=slides, subset=lambda _: slides[:tested])

    folds = {tmp_path / each.run.key: each.run for each in fold_results()}
    for folder, run in folds.items():
        for slide in run.cohort.slides.values():
            slide.has_patient = False
        run.save(folder / RECORD_FILE)
    assert len(evaluation._teams(folds, cohort(tested=12))) == 3
    with pytest.raises(UserError, match="trained or validated on test patients of mine: s1, s2"):
        evaluation._teams(folds, cohort(tested=3))

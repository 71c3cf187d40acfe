from itertools import combinations

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import invented
from support.files import make_cohort, write

from benchmark.datasets.card import find_card
from benchmark.datasets.folds import fold_numbers, folds_hash, make_folds, read_splits, write_splits
from benchmark.datasets.freezing import freeze_split
from benchmark.datasets.inspection.summary import slide_rows, totals
from benchmark.datasets.loading import load_fixed_cohort, load_valid_cohorts
from benchmark.datasets.splits import SUBSETS, Member
from benchmark.errors import UserError
from benchmark.inference.external import ExternalModel, score_predictions
from benchmark.prediction.evaluation import evaluate
from benchmark.scoring.cohorts import describe_cohort, save_seen_patients
from benchmark.scoring.results import RECORD_FILE, WEIGHTS_FILE, read_result

SLIDES = st.lists(st.frozensets(st.integers(1, 3)), min_size=1, max_size=4)
COHORTS = st.lists(SLIDES, min_size=5, max_size=11).map(
    lambda patients: [
        Member(f"s{p}-{n}", f"p{p}", classes)
        for p, slides in enumerate(patients)
        for n, classes in enumerate(slides)
    ]
)
FOLDS = st.integers(2, 5)
# Benign and malignant images of patients 1 to 16, from GlaS's Grade.csv.
BENIGN = (4, 0, 5, 12, 8, 0, 0, 0, 16, 19, 4, 0, 3, 0, 3, 0)
MALIGNANT = (12, 20, 8, 6, 0, 4, 20, 1, 0, 4, 12, 1, 0, 1, 0, 2)


def part(split, members, subset):
    return [each for each in members if split.slides[each.slide].subset == subset]


def classes(members):
    return set().union(*(each.classes for each in members))


def patients(members):
    return {each.patient for each in members}


@given(COHORTS, FOLDS, st.randoms())
def test_every_patient_is_tested_once_whatever_the_order(members, folds, random):
    splits = make_folds(members, folds)
    tested = [name for split in splits for name in patients(part(split, members, "test"))]
    assert len(splits) == folds and sorted(tested) == sorted(patients(members))
    for split in splits:
        parts = [patients(part(split, members, subset)) for subset in SUBSETS]
        assert all(parts) and sum(map(len, parts)) == len(tested)
    assert make_folds(random.sample(members, len(members)), folds) == splits


@given(COHORTS, FOLDS)
def test_both_parts_hold_every_class_if_any_choice_of_validation_patients_would(members, folds):
    for split in make_folds(members, folds):
        train, validation = (part(split, members, each) for each in ("train", "validation"))
        side = train + validation
        choices = (c for n in (1, 2, 3) for c in combinations(patients(side), n))
        if any(
            classes(m for m in side if m.patient in chosen)
            == classes(m for m in side if m.patient not in chosen)
            for chosen in choices
        ):
            assert classes(train) == classes(validation)


@given(st.lists(st.integers(1, 30), min_size=8, max_size=14), st.integers(3, 5))
def test_a_class_of_three_patients_reaches_every_part_that_trains_or_validates(sizes, folds):
    members = [
        Member(f"s{p}-{n}", f"p{p}", frozenset({2 if p < 3 else 1}))
        for p, size in enumerate(sizes)
        for n in range(size)
    ]
    for split in make_folds(members, folds):
        for subset in ("train", "validation"):
            assert classes(part(split, members, subset)) == {1, 2}


@given(st.integers(10, 60), FOLDS)
def test_like_patients_are_dealt_evenly(count, folds):
    members = [Member(f"s{n}", f"p{n}", frozenset({1})) for n in range(count)]
    for split in make_folds(members, folds):
        train, validation, test = (len(part(split, members, each)) for each in SUBSETS)
        assert abs(test - count / folds) < 1 and abs(validation - (train + validation) / 5) < 1


def test_the_unequal_patients_of_glas_make_even_folds():
    members = [
        Member(f"{patient}-{value}-{n}", str(patient), frozenset({value}))
        for value, counts in enumerate((BENIGN, MALIGNANT), 1)
        for patient, count in enumerate(counts, 1)
        for n in range(count)
    ]
    splits = make_folds(members, 5)
    for split in splits:
        train, validation, test = parts = [part(split, members, each) for each in SUBSETS]
        assert all(classes(each) == {1, 2} for each in parts) and abs(len(test) - 33) <= 3
        assert len(validation) / len(train + validation) == pytest.approx(0.2, abs=0.025)
    # Boards are tied to their folds, so these must be the same on every machine and release.
    tested = [sorted(map(int, patients(part(split, members, "test")))) for split in splits]
    assert tested == [[6, 8, 10, 14, 16], [7, 9], [2, 5, 15], [4, 11, 12], [1, 3, 13]]


@given(COHORTS, FOLDS, st.data())
def test_new_slides_move_no_patient(members, folds, data):
    added = data.draw(st.sets(st.sampled_from(members)))
    old = [each for each in members if each not in added]
    assume(len(patients(old)) >= 5)
    before = make_folds(old, folds)
    for earlier, split in zip(before, make_folds(members, folds, before), strict=True):
        assert earlier.slides.items() <= split.slides.items()
        assert len(set(split.slides.values())) == len(patients(members))


@pytest.mark.parametrize(("count", "folds"), [(3, 2), (4, 5)])
def test_too_few_patients_are_refused(count, folds):
    with pytest.raises(UserError, match=f"{folds} folds need at least {count + 1} patients"):
        make_folds([Member(f"s{n}", f"p{n % count}", frozenset()) for n in range(9)], folds)


def test_folds_are_numbered_as_people_order_them(tmp_path):
    assert fold_numbers(["1.0", "0", "1", "2"], tmp_path) == {"0": 1, "1": 2, "1.0": 2, "2": 3}
    assert fold_numbers(["fold10", "Fold 2", "fold_2"], tmp_path)["fold10"] == 2


def test_a_file_of_folds_survives_a_spreadsheet(tmp_path):
    splits = make_folds([Member(f"s{n}", f"p{n // 2}", frozenset({1})) for n in range(12)], 3)
    write_splits(splits, file := tmp_path / "folds.csv")
    assert read_splits(file) == splits
    _, header, *rows = file.read_text().replace(",", ";").splitlines()
    assert read_splits(write(file, "\n".join([header, *sorted(rows)]))) == splits


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,fold\na,1\nb,1", "only one fold"),
        ("slide,fold\na,1\nb,\nc,2", "row 3: b has no fold"),
        ("slide,fold\na,1\nb,2\na,2", "listed twice"),
        ("slide,fold\na,1\nb,2\nc,-1", "'-1' under `fold`"),
        ("slide,fold\na,1\nb,2\nc,#REF!", "'#REF!' under `fold`"),
        ("slide,fold\na,1\nb,2\nc,fold 2", "'fold 2' under `fold`"),
        ("slide,fold\na,Train\nb,test", "'Train' under `fold`"),
        ("slide,fold,split\na,1,test\nb,1,train\na,2,test\nb,2,test", "exactly one fold.*for a"),
        ("slide,fold,split\na,1,test\nb,1,train\nb,2,test", "each of its 2 folds.*for a"),
    ],
)
def test_a_faulty_file_of_folds_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_splits(write(tmp_path / "folds.csv", text))


def test_a_fixed_split_may_have_a_fold_column(tmp_path):
    [split] = read_splits(write(tmp_path / "a.csv", "slide,fold,split\na,1,train\nb,,test"))
    assert split.sizes() == "1 train, 0 validation, 1 test"


@pytest.fixture
def card(root):
    return find_card(str(make_cohort(root, 6)))


def manifest(card, **columns):
    rows = zip([f"s{n}" for n in range(6)], *columns.values(), strict=True)
    write(card.root / "manifest.csv", "\n".join(map(",".join, [("slide", *columns), *rows])))


def test_folds_are_frozen_portable_and_keyed_apart(card, workspace, tmp_path):
    cohorts = load_valid_cohorts([card], [], workspace, folds=3)
    assert [(each.fold, each.folds) for each in cohorts] == [(1, 3), (2, 3), (3, 3)]
    fixed = load_fixed_cohort(card, [], workspace)
    assert (fixed.fold, fixed.folds) == (None, None)
    assert len({each.key for each in (*cohorts, fixed)}) == 4

    written = freeze_split(card, workspace, file := tmp_path / "folds.csv", None, False, 3)
    again = load_valid_cohorts([card], [str(file)], workspace)
    assert [each.key for each in again] == [each.key for each in cohorts]
    assert {describe_cohort(each).pooled().split_hash for each in again} == {folds_hash(written)}
    assert sorted(row["fold"] for row in slide_rows(again[0])) == [1, 1, 2, 2, 3, 3]
    assert totals(again[0])[:2] == [["", "fold 1", "fold 2", "fold 3", "all"], ["slides", *"2226"]]
    with pytest.raises(UserError, match="either --folds or --split"):
        load_valid_cohorts([card], [str(file)], workspace, folds=3)
    with pytest.raises(UserError, match="needs a single split"):
        load_fixed_cohort(card, [str(file)], workspace)
    with pytest.raises(UserError, match="holds another split"):
        freeze_split(card, workspace, file, None, False, 2)

    make_cohort(card.root, 7)
    with pytest.raises(UserError, match=r"s6: The split in .*3-folds.csv does not place it"):
        load_valid_cohorts([card], [], workspace, folds=3)
    extended = freeze_split(card, workspace, file, None, True)
    for old, new in zip(written, extended, strict=True):
        assert old.slides.items() < new.slides.items()


def test_a_manifest_gives_the_folds(card, workspace, capsys):
    manifest(card, fold="001122")
    cohorts = load_valid_cohorts([card], [], workspace)
    tested = [[slide.entry.id for slide in each.subset("test")] for each in cohorts]
    assert tested == [["s0", "s1"], ["s2", "s3"], ["s4", "s5"]]
    assert all(len(each.subset("validation")) == 1 for each in cohorts)
    assert capsys.readouterr().err.count("numbered from 1") == 1

    manifest(card, fold="001122", split=["train", "validation", "test"] * 2)
    assert len(load_valid_cohorts([card], [], workspace)) == 1
    assert len(load_valid_cohorts([card], [], workspace, folds=3)) == 3

    for columns, folds, message in [
        ({"fold": "001122"}, 5, "--folds is 5, but the number of folds in .* is 3"),
        ({"fold": [*"00112", ""]}, None, "no fold for s5"),
        ({"fold": "112233", "patient": "ABBCDE"}, None, r"B in fold 1 \(s1\) and fold 2 \(s2\)"),
    ]:
        manifest(card, **columns)
        with pytest.raises(UserError, match=message):
            load_valid_cohorts([card], [], workspace, folds=folds)


def test_out_of_fold_predictions_give_the_pooled_result(card, workspace):
    *_, cohort = load_valid_cohorts([card], [], workspace, folds=3)
    arguments = card.root / "annotations", ExternalModel("truth", 0, "paper", False), workspace
    result = read_result(score_predictions(cohort, "test", *arguments)[0], "test")
    assert len(result.counts) == 6 and (result.cohort.folds, result.cohort.fold) == (3, None)
    assert result.pooled("tissue").trace() == result.pooled("tissue").sum()
    with pytest.raises(UserError, match="--validate-only"):
        score_predictions(cohort, "validation", *arguments)
    (card.root / "annotations/s0.geojson").unlink()
    with pytest.raises(UserError, match="no prediction for s0"):
        score_predictions(cohort, "test", *arguments)


def test_a_folds_run_is_not_evaluated_on_patients_that_it_saw(card, workspace, tmp_path):
    manifest(card, fold="112233", patient="ABCDEF")
    first, second, _ = load_valid_cohorts([card], [], workspace)
    record = invented.result(invented.cohort()).run
    record.cohort = describe_cohort(first)
    record.save(tmp_path / "run" / RECORD_FILE)
    write(tmp_path / "run" / WEIGHTS_FILE, "")
    save_seen_patients(first, tmp_path / "run", workspace.cache)
    with pytest.raises(UserError, match=r"trained or validated on patients of mine: C, D\."):
        evaluate([tmp_path / "run"], second, workspace, "cpu", [])

"""What a result records of its cohort: slides, labels, patients, and split or folds."""

from functools import cached_property
from typing import Literal, Self

from pydantic import (
    Field,
    PrivateAttr,
    model_validator,
)

from benchmark.scoring.names import Scope
from benchmark.scoring.stored import Record, Stored
from benchmark.storage import key


class SlideRecord(Record):
    patient: str
    """As `Split.anonymous` gives it."""
    has_patient: bool = False
    """False if the patient is unknown, so that the slide stands alone."""
    subset: Literal["train", "validation", "test"] = Field(alias="part")
    fingerprint: str
    """A hash of samples of the slide's bytes."""
    content: str | None = None
    """A hash of all of them; None in format 1."""
    damaged_share: float = Field(0, ge=0, le=1)
    """The share of its tissue on corrupt tiles. Format 1 did not record it."""
    labels: str | None
    """A digest of the label file."""
    grid: str
    """A digest of the patches' places."""
    patches: int
    truth: dict[Scope, list[int]]
    """The pixels of each class."""
    fold: int | None = None
    """In a cross-validation, the fold that tests it, counted from 1."""
    validates: list[int] = Field(default_factory=list)
    """In a cross-validation, the folds in which it is a validation slide."""

    def subset_in(self, fold: int | None) -> Literal["train", "validation", "test"]:
        """Its subset in one fold of a cross-validation, or in all of them pooled."""
        if fold in (None, self.fold):
            return "test"
        return "validation" if fold in self.validates else "train"


class CohortRecord(Stored):
    """All that makes scores comparable. Saved alone, it is a leaderboard's cohort file."""

    format: int = 2
    name: str
    title: str
    stands_for: str
    is_subset: bool = Field(False, exclude_if=lambda value: not value)
    """Whether it has only some of that cohort's slides. Stored only if so."""
    synthetic: bool = Field(alias="drawn")
    classes: list[str]
    mpp: float
    patch_size: int
    all_tissue: bool = False
    """Whether every patch was used, however pale. New slides are then read the same way."""
    split_hash: str
    slides: dict[str, SlideRecord]
    folds: int | None = Field(None, ge=2)
    """How many there are; None for a fixed split."""
    fold: int | None = None
    """The fold that the slides' subsets refer to; None for a fixed split or pooled folds."""
    _had_names: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        """Format 1 named patients, and gave a slide without one its own name."""
        if self.format == 1:
            # Imported here, since it brings in the slide readers.
            from benchmark.datasets.splits import Placement, Split

            slides = self.slides.items()
            split = Split({name: Placement(s.patient, s.subset) for name, s in slides}).anonymous()
            known = any(slide.patient != name for name, slide in slides)
            for name, slide in slides:
                slide.patient, slide.has_patient = split.slides[name].patient, known
            self._had_names = split.hash != self.split_hash
            self.format, self.split_hash = 2, split.hash
        return self

    @model_validator(mode="after")
    def _folds_agree(self) -> Self:
        numbers = {slide.fold for slide in self.slides.values()}
        if self.folds is None:
            agree = numbers <= {None} and self.fold is None
        else:
            agree = (
                len(numbers) == self.folds
                and numbers == set(range(1, self.folds + 1))
                and self.fold in {None, *numbers}
                and all(s.subset == s.subset_in(self.fold) for s in self.slides.values())
            )
        if not agree:
            raise ValueError("its slides' folds and subsets disagree")
        return self

    def pooled(self) -> CohortRecord:
        """The whole cross-validation that this is a fold of, with every slide as a test slide."""
        from benchmark.datasets.folds import folds_hash
        from benchmark.datasets.splits import Placement, Split

        slides = {name: s.model_copy(update={"subset": "test"}) for name, s in self.slides.items()}
        splits = [
            Split({name: Placement(s.patient, s.subset_in(fold)) for name, s in slides.items()})
            for fold in range(1, (self.folds or 0) + 1)
        ]
        # A new record, as a copy would keep the cached digest.
        fields = {name: getattr(self, name) for name in CohortRecord.model_fields}
        return CohortRecord(
            **fields | {"slides": slides, "fold": None, "split_hash": folds_hash(splits)}
        )

    @property
    def had_names(self) -> bool:
        """Whether patients' names were dropped as it was loaded."""
        return self._had_names

    @cached_property
    def digest(self) -> str:
        """A digest of the fields that every format has. It ignores what patients are called."""
        facts = {"subset", "fingerprint", "labels", "grid", "patches", "truth"}
        if self.folds:
            facts |= {"fold", "validates"}
        first: dict[str, str] = {}
        slides = [
            (
                name,
                first.setdefault(slide.patient.casefold(), name),
                slide.model_dump(include=facts),
            )
            for name, slide in sorted(self.slides.items())
        ]
        return key(self.model_dump(include={"synthetic", "classes", "mpp", "patch_size"}), slides)

    @cached_property
    def content(self) -> str | None:
        """A digest of all the slides' bytes; None if they were not recorded."""
        contents = {name: slide.content for name, slide in self.slides.items()}
        return key(contents) if all(contents.values()) else None

    @property
    def damage(self) -> dict[str, float]:
        """The share that each damaged slide has lost."""
        return {name: s.damaged_share for name, s in self.slides.items() if s.damaged_share}

    def subset(self, subset: str) -> dict[str, SlideRecord]:
        return {name: slide for name, slide in self.slides.items() if slide.subset == subset}

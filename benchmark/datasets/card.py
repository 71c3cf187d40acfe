"""A dataset card: the one TOML file that tells the loader about a cohort."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from benchmark.datasets.downloads.sources import Source
from benchmark.errors import UserError, explain, read_toml, reading
from benchmark.labels.class_map import IGNORE, MARKER, REGION, SKIP, ClassMap, spelling
from benchmark.slides.slide import PLAUSIBLE_MPP

BUILT_IN = Path(__file__).parent / "cards"
CARD_FILE = "dataset.toml"
SPARSE = "demo-sparse"
MAX_CARD_MIB = 4
EXTENDED_LISTS = ("exclude", "negative", "partial", "ignore", "skip", "region")


def _as_names(value: object) -> list[object]:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if type(item) is int else item for item in items]


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Mpp = Annotated[float, Field(ge=PLAUSIBLE_MPP[0], le=PLAUSIBLE_MPP[1])]
Column = Literal[
    "slide", "patient", "class", "mpp", "split", "fold", "include", "exclude", "negative", "partial"
]
Heading = Annotated[str, Field(pattern=r"[^\W_]")]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Promotion(Strict):
    """A shape of class `source` becomes `target` if it holds a shape named in `holding`."""

    source: str
    target: str
    holding: Names


class RescaledLabels(Strict):
    """The provider also has outlines rescaled to `mpp`. The level-0 set is in `right_folder`."""

    mpp: Mpp
    right_folder: str


class ImportedFeatures(Strict):
    files: Names
    encoder: str
    patches: Path | None = None
    """CLAM's `patches` folder, if it is not resolve the folder of feature files."""


class Card(Strict):
    """docs/datasets.md explains each key."""

    format: Literal[1] = 1
    name: str = Field(min_length=1, max_length=80)
    title: str = ""
    extends: str | None = None
    is_subset: bool = False
    """Whether it has only some of the slides of the cohort that it `stands_for`."""
    classes: Names = Field(min_length=2, max_length=200)
    slides: Names
    labels: Names
    mpp: Mpp
    patch_size: int = Field(256, ge=16, le=4096)

    aliases: dict[str, Names] = {}
    ignore: Names = ()
    skip: Names = ()
    region: Names = ()
    promote: Promotion | None = None
    labels_within: Names = ()
    rescaled_labels: RescaledLabels | None = None
    instance_masks: bool = False
    all_tissue: bool = False
    identify_by: Literal["bytes", "pixels"] = "bytes"
    archive: Names = ()

    include: Names = ()
    exclude: Names = ()
    negative: Names = ()
    partial: Names = ()
    drop_without_foreground: bool = False
    slide_mpp: Mpp | dict[str, Mpp] | None = None
    max_off_tissue: float = Field(0.5, ge=0, le=1)

    slide_id: str | None = None
    patient: str | None = None
    manifest: Path | None = None
    manifest_pattern: Names = ()
    columns: dict[Column, Heading] = {}
    split: Path | None = None
    splits: dict[str, Path] = {}
    features: ImportedFeatures | None = None
    published: dict[str, int] = {}
    sources: tuple[Source, ...] = ()

    root: Path
    file: Path

    @field_validator("slide_id", "patient")
    @classmethod
    def _is_a_pattern(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return pattern

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        self.class_map()
        self.promotion()
        if "class" in self.columns and not self.instance_masks:
            raise ValueError("a `class` column is read only with instance_masks = true")
        if self.all_tissue and self.features:
            raise ValueError("all_tissue cannot apply to the patches of imported features")
        return self

    @property
    def fallback_mpp(self) -> float | None:
        """The resolution to assume for a slide that states none."""
        return None if isinstance(self.slide_mpp, dict) else self.slide_mpp

    @property
    def stands_for(self) -> str:
        """The built-in dataset whose place it takes in a table, if any, or its own name."""
        return self.extends or self.name

    def class_map(self) -> ClassMap:
        meanings: dict[int, tuple[str, ...]] = {
            IGNORE: self.ignore,
            SKIP: self.skip,
            REGION: self.region,
        }
        meanings[MARKER] = self.promote.holding if self.promote else ()
        for name, others in self.aliases.items():
            meanings[self._value(name)] = (*meanings.get(self._value(name), ()), *others)
        return ClassMap(self.classes, meanings)

    def promotion(self) -> tuple[int, int] | None:
        rule = self.promote
        return (self._value(rule.source), self._value(rule.target)) if rule else None

    def label_rules(self) -> dict[str, Any]:
        """Every key that decides what a label file means."""
        return self.model_dump(
            include={"classes", "aliases", "ignore", "skip", "region", "promote"}
        )

    def _value(self, name: str) -> int:
        spellings = [spelling(each) for each in self.classes]
        if spelling(name) not in spellings:
            raise ValueError(f"{name!r} is not one of the classes ({', '.join(self.classes)})")
        return spellings.index(spelling(name))


def built_in_names() -> list[str]:
    return sorted(file.parent.name for file in BUILT_IN.glob(f"*/{CARD_FILE}"))


def built_in_card(name: str, root: Path = Path()) -> Card:
    return _validate(_built_in(name) | {"root": root})


def names_sparse(data: str) -> bool:
    """Whether a `--data` value asks for the drawn cohort, and not for a user's own of that name."""
    path = Path(data)
    return data.lower() == SPARSE and not (path.is_file() or (path / CARD_FILE).is_file())


def find_card(data: str) -> Card:
    """The card for a `--data` value: NAME=FOLDER, a folder with its own card, or a card file."""
    name, separator, location = data.partition("=")
    if separator and not Path(data).exists():
        base, root = _built_in(name), Path(location).expanduser()
        if (root / CARD_FILE).is_file():
            own = _parse(root / CARD_FILE)
            if str(own.get("extends")).lower() == base["name"]:
                return read_card(root / CARD_FILE)
        return _existing(_validate(base | {"root": root}))
    path = Path(data).expanduser()
    file = path / CARD_FILE if path.is_dir() else path
    if not file.is_file():
        raise UserError(
            f"{file} does not exist. Give a folder that holds a {CARD_FILE}, a card file, or "
            f"NAME=FOLDER with one of: {', '.join(built_in_names())}."
        )
    return read_card(file)


def read_card(file: Path) -> Card:
    keys = _parse(file)
    if "extends" in keys:
        try:
            base = _built_in(str(keys["extends"]))
        except UserError as error:
            raise UserError(f"{file}, `extends`: {error}") from None
        keys["extends"] = base["name"]
        if "name" in keys:
            del base["title"]
        with reading(file, "a dataset card"):
            keys = _extend(base | {"root": file.parent}, keys)
    return _existing(_validate({"root": file.parent} | keys))


def _extend(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    def joined(first: dict[str, Any], second: dict[str, Any], key: str) -> list[object]:
        return [name for keys in (first, second) for name in _as_names(keys.get(key, []))]

    aliases = base.get("aliases", {}), own.get("aliases", {})
    added: dict[str, Any] = {key: joined(base, own, key) for key in EXTENDED_LISTS}
    added["aliases"] = {key: joined(*aliases, key) for key in aliases[0] | aliases[1]}
    return base | own | added


def _built_in(name: str) -> dict[str, Any]:
    if name.strip().lower() not in built_in_names():
        raise UserError(
            f"No dataset is called {name!r}. Choose from: {', '.join(built_in_names())}."
        )
    return _parse(BUILT_IN / name.strip().lower() / CARD_FILE)


def _parse(file: Path) -> dict[str, Any]:
    """The card's keys, with the paths in it taken from the card's own folder."""

    def resolve(path: str) -> Path:
        return file.parent / Path(path).expanduser()

    keys = read_toml(file, "a dataset card", MAX_CARD_MIB)
    with reading(file, "a dataset card"):
        keys |= {
            key: resolve(keys[key]) if keys[key] else None
            for key in ("root", "manifest", "split")
            if key in keys
        }
        if "splits" in keys:
            keys["splits"] = {name: resolve(path) for name, path in keys["splits"].items()}
    return keys | {"file": file}


def _validate(keys: dict[str, Any]) -> Card:
    try:
        return Card.model_validate({"title": keys.get("name", "")} | keys)
    except ValidationError as error:
        raise UserError(f"{keys['file']} is not a valid card: {explain(error)}.") from None


def _existing(card: Card) -> Card:
    if not card.root.exists():
        raise UserError(f"{card.root}, the data folder of {card.name}, does not exist.")
    if not (card.root.is_dir() or card.root.suffix.lower() == ".zip"):
        raise UserError(f"{card.root} cannot be the data of {card.name}. Give a folder or a zip.")
    return card

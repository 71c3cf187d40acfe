"""Where a card says that its files are. docs/public-data.md explains each key."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

PLAIN_NAME = re.compile(r'(?![. ])[^\\:*?"<>|]+')


def inside_a_folder(path: str) -> str:
    """Return `path` if, on any system, it names a visible file below the folder that it is in."""
    if not (path.isprintable() and all(map(PLAIN_NAME.fullmatch, path.split("/")))):
        raise ValueError(f"{path!r} is not a plain path inside the data folder")
    return path


InnerPath = Annotated[str, AfterValidator(inside_a_folder)]
Address = Annotated[str, Field(pattern=r"^https?://[^/\s]+\S*$")]
Md5 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$"), AfterValidator(str.lower)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]


class Terms(BaseModel):
    """What is shown of every source before anything is downloaded."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    title: str
    citation: str
    page: Address
    """Where a person can get the files by hand."""
    note: str = ""


class UrlSource(Terms):
    """One file, at any of several addresses."""

    provider: Literal["url"]
    licence: str
    file: InnerPath
    urls: tuple[Address, ...] = Field(min_length=1)
    md5: Md5 | None = None
    sha256: Sha256 | None = None

    @model_validator(mode="after")
    def _has_a_checksum(self) -> Self:
        if not (self.md5 or self.sha256):
            raise ValueError(f"give the md5 or the sha256 of {self.file}")
        return self


class ZenodoSource(Terms):
    """One file of a Zenodo record. The licence is the record's own."""

    provider: Literal["zenodo"]
    record: int
    file: InnerPath


class GdcSource(Terms):
    """Open slides of the Genomic Data Commons: by file name, or a project's diagnostic ones."""

    provider: Literal["gdc"]
    licence: str
    files: tuple[InnerPath, ...] = ()
    project: str | None = None

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if bool(self.files) == bool(self.project):
            raise ValueError("give either `files` or `project`")
        return self


class ListingSource(Terms):
    """The files beside an `md5sum` listing that match any of some patterns."""

    provider: Literal["listing"]
    licence: str
    url: Address
    files: tuple[str, ...] = Field(min_length=1)
    bucket: Address | None = None
    """The public S3 bucket that holds the listing, to ask for a pattern that the listing lacks."""

    @model_validator(mode="after")
    def _is_in_its_bucket(self) -> Self:
        if self.bucket and not self.url.startswith(f"{self.bucket}/"):
            raise ValueError("`url` must begin with `bucket` and a slash")
        return self


Source = Annotated[
    UrlSource | ZenodoSource | GdcSource | ListingSource, Field(discriminator="provider")
]

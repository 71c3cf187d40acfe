"""Asking each kind of provider which files a source has, with their sizes and checksums."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import batched
from typing import Any
from urllib.parse import quote, urlencode, urljoin

from defusedxml import ElementTree
from pydantic import BaseModel, NonNegativeInt, ValidationError

from benchmark.datasets.downloads.client import Client, DownloadError, from_any
from benchmark.datasets.downloads.sources import (
    GdcSource,
    InnerPath,
    ListingSource,
    Md5,
    Sha256,
    Source,
    UrlSource,
    ZenodoSource,
)
from benchmark.errors import UserError, explain

ZENODO = "https://zenodo.org"
GDC = "https://api.gdc.cancer.gov"
GDC_FOLDER = "slides"
GDC_PAGE = 100
GDC_NAMES_IN_A_REQUEST = 40
"""So that an address stays under the 4 KiB that some servers allow."""


class RemoteFile(BaseModel, frozen=True):
    path: InnerPath
    """Where it goes in the data folder."""
    urls: tuple[str, ...]
    size: NonNegativeInt | None = None
    md5: Md5 | None = None
    sha256: Sha256 | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class SourceFiles:
    """The files that a provider lists for a source."""

    source: Source
    licence: str
    files: list[RemoteFile]
    unavailable: dict[str, str] = field(default_factory=dict)
    """For the path of each file that cannot be downloaded, why."""
    namesakes: dict[str, list[RemoteFile]] = field(default_factory=dict)
    """For each such path that several different files have, those files."""


def list_files(source: Source, client: Client) -> SourceFiles:
    try:
        match source:
            case UrlSource():
                return _plain(source, client)
            case ZenodoSource():
                return _zenodo(source, client)
            case GdcSource():
                return _gdc(source, client)
            case ListingSource():
                return _listing(source, client)
    except DownloadError as error:
        cause = str(error)
    except ValidationError as error:
        cause = f"the provider's list of files is refused ({explain(error)})"
    except (AttributeError, LookupError, TypeError, ValueError, ElementTree.ParseError) as error:
        cause = f"the provider's answer is not understood ({type(error).__name__}: {error})"
    raise UserError(
        f"{source.title} could not be listed: {cause}. Try again later, or get the files by hand "
        f"from {source.page} and put them in the data folder."
    )


def _plain(source: UrlSource, client: Client) -> SourceFiles:
    urls = tuple(client.addresses(source.urls))
    file = RemoteFile(path=source.file, urls=urls, md5=source.md5, sha256=source.sha256)
    return SourceFiles(source, source.licence, [file])


def _zenodo(source: ZenodoSource, client: Client) -> SourceFiles:
    url = client.address(f"{ZENODO}/api/records/{source.record}")
    record = json.loads(from_any([url], client.read))
    listed = {each["key"]: each for each in record["files"]}.get(source.file)
    if listed is None:
        raise DownloadError(f"{url} has no file called {source.file}")
    file = RemoteFile(
        path=source.file,
        urls=(client.address(listed["links"]["self"]),),
        size=listed["size"],
        md5=listed["checksum"].removeprefix("md5:"),
    )
    licence = (record.get("metadata", {}).get("license") or {}).get("id")
    return SourceFiles(source, licence or f"the record states none; see {source.page}", [file])


def _gdc(source: GdcSource, client: Client) -> SourceFiles:
    copies: dict[str, list[RemoteFile]] = defaultdict(list)
    for filters in _gdc_filters(source):
        for hit in _gdc_hits(filters, client):
            file = RemoteFile(
                path=f"{GDC_FOLDER}/{hit['file_name']}",
                urls=(client.address(f"{GDC}/data/{quote(hit['file_id'], safe='')}"),),
                size=hit["file_size"],
                md5=hit["md5sum"].strip(),
            )
            copies[file.path].append(file)
    if source.project and not copies:
        raise DownloadError(f"the GDC lists no diagnostic slides of {source.project}")
    found = SourceFiles(source, source.licence, [])
    for path in [f"{GDC_FOLDER}/{name}" for name in source.files] or sorted(copies):
        if not copies[path]:
            found.unavailable[path] = "the GDC lists no file of this name"
        elif len({file.md5 for file in copies[path]}) > 1:
            found.unavailable[path] = "the GDC has several files of this name, and they differ"
            found.namesakes[path] = copies[path]
        else:
            found.files.append(copies[path][0])
    return found


def _gdc_filters(source: GdcSource) -> Iterator[dict[str, Any]]:
    def among(name: str, *values: str) -> dict[str, Any]:
        return {"op": "in", "content": {"field": name, "value": values}}

    if source.project:
        project = among("cases.project.project_id", source.project)
        diagnostic = among("experimental_strategy", "Diagnostic Slide")
        yield {"op": "and", "content": [project, diagnostic]}
    for names in batched(source.files, GDC_NAMES_IN_A_REQUEST, strict=False):
        yield among("file_name", *names)


def _gdc_hits(filters: dict[str, Any], client: Client) -> list[dict[str, Any]]:
    hits: dict[str, dict[str, Any]] = {}
    while True:
        query = {
            "filters": json.dumps(filters, separators=(",", ":")),
            "fields": "file_id,file_name,md5sum,file_size",
            "sort": "file_id:asc",
            "size": GDC_PAGE,
            "from": len(hits),
        }
        url = client.address(f"{GDC}/files?{urlencode(query)}")
        page, before = json.loads(from_any([url], client.read))["data"], len(hits)
        hits |= {hit["file_id"]: hit for hit in page["hits"]}
        total = page.get("pagination", {}).get("total")
        if len(page["hits"]) < GDC_PAGE if total is None else len(hits) >= total:
            return list(hits.values())
        if len(hits) == before:
            raise DownloadError(f"the GDC's list breaks off after {before} files")


def _listing(source: ListingSource, client: Client) -> SourceFiles:
    def listed(url: str) -> list[RemoteFile]:
        text = client.read(url).decode("utf-8-sig", "replace")
        lines = re.findall(r"^([0-9a-fA-F]{32}) [ *](?:\./)?(.+?)\r?$", text, re.MULTILINE)
        files = {
            path: RemoteFile(path=path, urls=(urljoin(url, quote(path)),), md5=md5)
            for md5, path in lines
            if any(fnmatchcase(path, pattern) for pattern in source.files)
        }
        for pattern in source.files:
            if lines and not any(fnmatchcase(path, pattern) for path in files):
                files |= {file.path: file for file in _in_bucket(source, pattern, client)}
            if not any(fnmatchcase(path, pattern) for path in files):
                raise DownloadError(f"it lists no {pattern}")
        return list(files.values())

    return SourceFiles(source, source.licence, from_any(client.addresses([source.url]), listed))


def _in_bucket(source: ListingSource, pattern: str, client: Client) -> Iterator[RemoteFile]:
    """The files beside the listing that match `pattern`, by S3's ListObjectsV2."""
    if not source.bucket:
        return
    folder = urljoin(source.url, ".").removeprefix(f"{source.bucket}/")
    query = {"list-type": "2", "prefix": folder + re.split(r"[*?\[]", pattern)[0]}
    while True:
        url = client.address(f"{source.bucket}/?{urlencode(query)}")
        page = ElementTree.fromstring(from_any([url], client.read))
        for each in page.iterfind("{*}Contents"):
            name, tag = each.findtext("{*}Key", ""), each.findtext("{*}ETag", "").strip('"')
            if fnmatchcase(path := name.removeprefix(folder), pattern):
                yield RemoteFile(
                    path=path,
                    urls=(client.address(f"{source.bucket}/{quote(name)}"),),
                    size=int(each.findtext("{*}Size", "")),
                    md5=None if "-" in tag else tag,  # An upload in parts has no MD5.
                )
        token = page.findtext("{*}NextContinuationToken")
        if not token:
            return
        if token == query.get("continuation-token"):
            raise DownloadError("the bucket's list repeats itself")
        query["continuation-token"] = token

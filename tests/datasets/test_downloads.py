"""`download`, against a server on the loopback address. No provider is ever contacted."""

import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import threading
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import CARD, asap, load, square, tumour_slide, write
from support.providers import md5, serving, zipped

from benchmark.datasets.card import built_in_card, find_card
from benchmark.datasets.downloads.client import Client
from benchmark.datasets.downloads.download import download_cohort
from benchmark.datasets.downloads.sources import inside_a_folder
from benchmark.errors import UserError
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.cohorts import describe_cohort
from benchmark.storage import lock

CONTENT = random.Random(0).randbytes(1 << 20)
HALF = f"bytes={len(CONTENT) // 2}-"
SLIDE = "TCGA-AA-0001-01Z-00-DX1.A.svs"
STARTER = built_in_card("tls-starter")
TUMOUR = square(100, 100, 200)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        yield server


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(Client, "pause", lambda _, seconds: taken.append(seconds))
    return (taken := [])


@pytest.fixture
def get(server, root):
    def get(name="tcga-coad", yes=True, **options):
        return download_cohort(str(name), root, yes=yes, mirror=server.url, **options)

    return get


def visible(root):
    files = (file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file())
    return sorted(name for name in files if "/." not in f"/{name}")


def plain_card(folder, server, *paths, **checksums):
    keys = {"provider": "url", "title": "Mine", "licence": "CC0", "citation": "A paper"}
    keys |= {"page": f"{server.url}/page", "file": "a.zip", "urls": [server.url + p for p in paths]}
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in (keys | checksums).items())
    return write(folder / "card.toml", f"{CARD}[[sources]]\n{lines}")


def serve_starter(server, folder, number):
    """Drawn slides under the starter's first names. All its other slides are a few bytes."""
    names, labels = STARTER.sources[1].files, {}
    for index, (name, slide) in enumerate(zip(names, STARTER.include, strict=True)):
        drawn = index < number and tumour_slide(folder / "a.tif", index).read_bytes()
        server.add_gdc(name, drawn or name.encode())
        labels[f"data/annotations_svs_spacings/{slide}.xml"] = asap(("tls", TUMOUR))
    server.add_zenodo(10614928, "data.zip", zipped(labels))
    return STARTER.include[:number]


@pytest.mark.parametrize(
    ("faults", "ranges", "waits"),
    [
        ([], [None], []),
        (["cut"], [None, HALF], [1]),
        (["cut", "whole"], [None, HALF], [1]),
        (["cut", "shifted"], [None, HALF, None], [1, 2]),
        (["cut", "page"], [None, HALF, HALF], [1, 2]),
        (["flipped"], [None, None], []),
        (["cut", "flipped"], [None, HALF, None], [1]),
        ([503, (429, 40), 500, (503, "soon")], [None] * 5, [1, 40, 4, 8]),
        ([503] * 4 + ["cut"] + [503] * 4, [None] * 5 + [HALF] * 5, [1, 2, 4, 8, 1, 2, 4, 8, 16]),
    ],
)
def test_a_file_arrives_whole_despite_faults(server, get, root, pauses, faults, ranges, waits):
    server.faults[path := server.add_gdc(SLIDE, CONTENT)] = list(faults)
    get()
    assert (root / "slides" / SLIDE).read_bytes() == CONTENT
    assert (server.ranges(path), pauses) == (ranges, waits)
    assert os.listdir(root / "slides") == [SLIDE]  # noqa: PTH208


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        (["flipped"] * 2, "wrong checksum"),
        ([404], "404"),
        ([503] * 6, "503"),
        ([(429, 3600)], "wait 60 minutes"),
    ],
)
def test_a_file_that_fails_is_not_kept_and_the_others_are(server, get, root, faults, cause):
    server.faults[path := server.add_gdc(SLIDE, CONTENT)] = list(faults)
    server.add_gdc("b.svs", b"b")
    with pytest.raises(UserError, match=rf"(?s){SLIDE}.*{cause}.*By hand.*portal\.gdc"):
        get()
    assert visible(root) == ["dataset.toml", "slides/b.svs"]
    assert len(server.ranges(path)) == len(faults)
    assert get().downloaded == 1


def test_the_next_command_resumes(server, get, root):
    server.faults[path := server.add_gdc(SLIDE, CONTENT)] = ["cut", 403]
    with pytest.raises(UserError, match="403"):
        get()
    assert visible(root) == ["dataset.toml"]
    get()
    assert server.ranges(path) == [None, HALF, HALF]
    assert (root / "slides" / SLIDE).read_bytes() == CONTENT


def test_a_provider_that_is_down_is_left_alone(server, get):
    for number in range(30):
        server.faults[server.add_gdc(f"{number}.svs", b"a")] = [403]
    with pytest.raises(UserError, match="30 files could not"):
        get()
    assert sum(path.startswith("/data/") for path, _ in server.log) <= 7


def test_two_files_go_at_a_time(server, get):
    for number in range(6):
        server.add_gdc(f"{number}.svs", b"a")
    pair, waiting, counts = threading.Barrier(2, timeout=30), set(), []

    def meet(path):
        if path.startswith("/data/"):
            waiting.add(path)
            counts.append(len(waiting))
            pair.wait()
            waiting.remove(path)
            pair.wait()

    server.before_sending = meet
    assert get().downloaded == 6 and max(counts) == 2


def test_a_rerun_reads_no_good_file_and_replaces_a_changed_one(server, get, root, monkeypatch):
    path, slide = server.add_gdc(SLIDE, CONTENT), root / "slides" / SLIDE
    get()
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "new")
        assert get(yes=False).downloaded == 0 and len(server.ranges(path)) == 1
    slide.write_bytes(CONTENT[::-1])
    assert get().downloaded == 1 and slide.read_bytes() == CONTENT
    assert slide.with_name(f"{SLIDE}.bad").read_bytes() == CONTENT[::-1]


def test_slides_from_the_gdcs_own_client_are_verified_where_they_are(server, get, root):
    path = server.add_gdc(SLIDE, b"slide")
    write(root / "some-uuid" / SLIDE, "slide")
    assert get().downloaded == 0 and not server.ranges(path)
    assert visible(root) == ["dataset.toml", f"some-uuid/{SLIDE}"]


def test_coad_gets_every_page_of_its_diagnostic_slides_and_no_labels(server, get, root, capsys):
    names = [f"TCGA-AA-{number:04}-01Z-00-DX1.A.svs" for number in range(17)]
    for name in [*names, names[0]]:
        server.add_gdc(name, name.encode())
    server.add_gdc("frozen.svs", b"a", strategy="Tissue Slide")
    server.add_gdc("lung.svs", b"a", project="TCGA-LUSC")
    server.faults["/files"] = [502, "cut"]
    get()
    assert visible(root) == ["dataset.toml", *(f"slides/{name}" for name in names)]
    assert "labels are not public" in capsys.readouterr().err


def test_slides_that_the_gdc_lacks_or_has_in_two_forms_are_named(server, get, root):
    lacking, double, *others = built_in_card("tcga-kirc").sources[1].files
    server.add_zenodo(10614928, "data.zip", zipped({}), licence=None)
    for name in (double, *others[-3:]):
        server.add_gdc(name, b"a")
    server.add_gdc(double, b"b")
    with pytest.raises(UserError, match=f"(?s)296 files.*{lacking}: .*no file.*{double}: .*differ"):
        get("tcga-kirc")
    assert visible(root) == [
        "data.zip",
        "dataset.toml",
        *(f"slides/{name}" for name in others[-3:]),
    ]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(None, "404"), (b"<html>", "not understood"), (b'{"files": []}', "no file called data.zip")],
)
def test_a_dead_record_says_where_to_go(server, get, answer, cause):
    server.files["/api/records/10614928"] = answer
    with pytest.raises(UserError, match=rf"{cause}.*by hand from https://zenodo\.org/records/106"):
        get("tls-starter")


def test_the_terms_come_first_and_need_a_yes(server, get, root, tmp_path, monkeypatch, capsys):
    serve_starter(server, tmp_path, 0)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    with pytest.raises(UserError, match="--yes"):
        get("tls-starter", yes=False)
    shown = capsys.readouterr().err
    for term in ("Licence: cc-by-nc-4.0", "Cite: van Rijthoven", "30 files, 1.9 kB"):
        assert term in shown

    monkeypatch.setattr("sys.stdin", terminal := io.StringIO("\ny\n"))
    terminal.isatty = lambda: True
    with pytest.raises(UserError, match="Nothing was downloaded"):
        get("tls-starter", yes=False)
    assert not any(root.iterdir())
    assert get("tls-starter", yes=False).downloaded == 31


def test_only_what_is_left_must_fit_the_disk(server, get, root, monkeypatch):
    server.add_listing("/CAMELYON16", {"images/tumor_001.tif": CONTENT, "annotations/a.xml": b""})
    server.faults["/CAMELYON16/images/tumor_001.tif"] = ["cut", 403]
    with pytest.raises(UserError, match="403"):
        get("camelyon16")
    usage = shutil.disk_usage(root)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=500_000))
    with pytest.raises(UserError, match=r"needs 524\.3 kB.* 500\.0 kB free"):
        get("camelyon16")


def test_one_download_writes_to_a_folder_at_a_time(server, get, root):
    server.add_gdc(SLIDE, b"a")
    with lock(root / ".download/download"), pytest.raises(UserError, match="Another download"):
        get()


@pytest.mark.parametrize("name", ["../../a.svs", "/a.svs", "..\\a.svs", "C:a.svs", ".a.svs"])
def test_a_providers_name_cannot_leave_the_folder(server, get, tmp_path, name):
    server.add_gdc(name, b"a")
    server.add_listing("/CAMELYON16", {f"images/{name}.tif": b"a", "annotations/a.xml": b"a"})
    for dataset in ("tcga-coad", "camelyon16"):
        with pytest.raises(UserError, match="not a plain path"):
            get(dataset)
    assert not any(file.is_file() for file in tmp_path.rglob("*"))


@given(st.lists(st.sampled_from(["a", ".", "..", "/", "\\", "C:", " ", "\0"])).map("".join))
def test_an_accepted_path_lies_inside_on_any_system(name):
    try:
        inside_a_folder(name)
    except ValueError:
        return
    for path in (PurePosixPath(name), PureWindowsPath(name)):
        assert path.parts and not path.anchor and ".." not in path.parts


def test_the_first_address_with_the_right_file_is_taken(server, root, tmp_path):
    server.files |= {"/moved": b"<html>", "/new": CONTENT}
    server.faults["/new"] = ["cut"]
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    card = plain_card(tmp_path, server, "/dead", "/moved", "/new", md5=md5(CONTENT), sha256=sha256)
    assert download_cohort(str(card), root, yes=True).dataset == "mine"
    assert (root / "a.zip").read_bytes() == CONTENT and find_card(str(root)).root == root
    with pytest.raises(UserError, match="Leave out --slides"):
        download_cohort(str(card), root, ["a"], yes=True)

    card = plain_card(tmp_path, server, "/dead", "/new", md5=md5(CONTENT), sha256="0" * 64)
    with pytest.raises(UserError, match=r"(?s)/dead: .*404.*/new: .*checksum.*By hand.*/page"):
        download_cohort(str(card), root, yes=True)
    assert not (root / "a.zip").exists()


def test_a_draft_that_is_already_whole_is_only_verified(server, get, root, tmp_path):
    server.files["/a.zip"] = b"whole"
    write(root / ".a.zip.part", "whole")
    get(plain_card(tmp_path, server, "/deep/down/a.zip", md5=md5(b"whole")))
    assert server.ranges("/a.zip") == ["bytes=5-"] and (root / "a.zip").read_text() == "whole"


def test_some_of_camelyon16_is_a_cohort_of_its_own(server, get, root, tmp_path, workspace):
    files = {"masks/tumor_001_mask.tif": b"a", "images/normal_086.tif": b"withdrawn"}
    for number in range(1, 5):
        slide = tumour_slide(tmp_path / "a.tif", number).read_bytes()
        files[f"images/tumor_00{number}.tif"] = slide
        files[f"annotations/tumor_00{number}.xml"] = asap(("Tumor", TUMOUR)).encode()
    server.add_listing("/CAMELYON16", files)
    get("camelyon16", slides=["TUMOR_001", "tumor_002.tif", "tumor_003"])
    assert visible(root) == sorted(["dataset.toml", *(n for n in files if n[-5] in "123")])
    cohort = load(f"camelyon16={root}", workspace)
    assert not cohort.blocked and cohort.card.title == "CAMELYON16 (3 of 399 slides)"
    record = describe_cohort(cohort)
    assert CohortRecord.model_validate_json(record.model_dump_json()).is_subset
    with pytest.raises(UserError, match="No source lists 395 of the 399 slides"):
        get("camelyon16")
    assert find_card(str(root)) == cohort.card
    assert not (root / "images/normal_086.tif").exists()
    get("camelyon16", slides=["*"])
    assert find_card(str(root)).title == "CAMELYON16 (4 of 399 slides)"


def test_outlines_that_the_listing_lacks_come_from_the_bucket(server, get, root):
    server.add_listing("/CAMELYON16", {f"images/tumor_00{n}.tif": b"a" for n in range(1, 6)})
    outlines = {f"annotations/tumor_00{n}.xml": b"outline %d" % n for n in range(1, 6)}
    server.files |= {f"/CAMELYON16/{path}": content for path, content in outlines.items()}
    server.faults["/CAMELYON16/annotations/tumor_005.xml"] = ["flipped"]
    assert get("camelyon16", slides=["*"]).downloaded == 10
    assert {path: (root / path).read_bytes() for path in outlines} == outlines


def test_an_unfinished_download_does_not_pass_for_the_cohort(server, get, root):
    server.add_gdc("b.svs", b"b")
    path, seen = server.add_gdc(SLIDE, b"a"), []
    for _ in range(2):  # The second time, a slide of the finished cohort has been damaged.
        server.faults[path] = [403]
        with pytest.raises(UserError, match="403"):
            get()
        seen.append(find_card(f"tcga-coad={root}"))
        assert get().dataset == "tcga-coad" and not find_card(str(root)).is_subset
        write(root / "slides" / SLIDE, "damaged")
    assert {(card.name, card.is_subset) for card in seen} == {("tcga-coad-subset-unfinished", True)}


def test_slides_that_join_a_subset_are_verified_and_get_their_outlines(server, get, root):
    kinds = ("images/tumor_00{}.tif", "annotations/tumor_00{}.xml")
    server.add_listing("/CAMELYON16", {k.format(n): b"whole" for k in kinds for n in (1, 2, 3)})
    write(root / "images/tumor_002.tif", "who")
    get("camelyon16", slides=["tumor_001"])
    assert find_card(str(root)).include == ("tumor_001", "tumor_002")
    assert [(root / kind.format(2)).read_text() for kind in kinds] == ["whole"] * 2


def test_a_slide_put_there_by_hand_must_be_one_of_the_gdcs_namesakes(server, get, root):
    server.add_gdc(SLIDE, b"one")
    server.add_gdc(SLIDE, b"two")
    write(root / "slides" / SLIDE, "six")
    with pytest.raises(UserError, match="is none of them"):
        get()
    write(root / "slides" / SLIDE, "two")
    assert get().files == [root / "slides" / SLIDE]


def test_a_full_page_without_a_total_is_not_the_whole_list(server, get, monkeypatch):
    def search(query, stated=server.search):
        return json.dumps({"data": {"hits": json.loads(stated(query))["data"]["hits"]}}).encode()

    monkeypatch.setattr("benchmark.datasets.downloads.providers.GDC_PAGE", 3)
    server.search = search
    for number in range(7):
        server.add_gdc(f"{number}.svs", b"a")
    assert get().downloaded == 7


def test_a_subset_grows_under_new_names_until_it_is_whole(server, get, root, tmp_path, workspace):
    slides, names = serve_starter(server, tmp_path, 4), []
    for chosen, total in ((slides[:3], 3), (slides[3:], 4)):
        names.append(get("tls-starter", slides=chosen).dataset)
        cohort = load(f"tls-starter={root}", workspace)
        assert not cohort.blocked and len(cohort.slides) == total
        assert cohort.card.name == names[-1]
    assert len({"tls-starter", *names}) == 3
    assert get("tls-starter", slides=["TCGA-*"]).dataset == "tls-starter"
    assert find_card(str(root)).split == STARTER.split


def test_a_users_card_is_never_replaced(server, get, root, tmp_path):
    serve_starter(server, tmp_path, 0)
    get("tls-starter", slides=STARTER.include[:1])
    card = root / "dataset.toml"
    write(card, edited := card.read_text().replace("TLS starter", "Mine"))
    with pytest.raises(UserError, match="--slides would replace"):
        get("tls-starter", slides=STARTER.include[:2])
    with pytest.raises(UserError, match="holds another cohort"):
        get("tcga-blca")
    assert get("tls-starter").dataset != "tls-starter" and card.read_text() == edited


def test_mistakes_are_named(server, get, tmp_path):
    serve_starter(server, tmp_path, 0)
    for name, slides, cause in (
        ("tls-starter", [STARTER.include[0], "TCGA-XX"], "no slide called TCGA-XX"),
        ("inhouse-paad", [], "cannot be downloaded.*camelyon16"),
        ("tls", [], "No dataset is called"),
        (plain_card(tmp_path, server, "/a"), [], "give the md5 or the sha256"),
    ):
        with pytest.raises(UserError, match=cause):
            get(name, slides=slides)


def test_download_then_run_ends_in_a_table(server, cli, real_data, root, tmp_path):
    """Real H&E regions stand in for the GDC's slides, and their tumours' outlines for TLS."""
    regions, labels = sorted((real_data / "breast-regions/slides").iterdir()), {}
    for region, name, slide in zip(
        regions, STARTER.sources[1].files, STARTER.include, strict=False
    ):
        server.faults[server.add_gdc(name, region.read_bytes())] = ["cut"]
        outlines = real_data / f"breast-regions/annotations/{region.stem}.geojson"
        rings = [
            f["geometry"]["coordinates"][0] for f in json.loads(outlines.read_text())["features"]
        ]
        for folder, scale in (("svs_spacings", 1), ("approx_05um", 2)):
            shapes = [("tls", [(x / scale, y / scale) for x, y in ring]) for ring in rings]
            labels[f"data/annotations_{folder}/{slide}.xml"] = asap(*shapes)
    server.add_zenodo(10614928, "data.zip", zipped(labels))

    some = ",".join(STARTER.include[:3])
    command = ["download", "tls-starter", "--to", root, "--slides", some, "--mirror", server.url]
    done = cli(*command, "--yes", "--json", stdin=subprocess.DEVNULL).json
    assert done["downloaded"] == 4 and done["sources"][0]["licence"] == "cc-by-nc-4.0"

    flags = "--scale demo --models unet --set steps=3 --set validations=1 --json"
    ran = cli("run", "--data", f"tls-starter={root}", *flags.split(), "--workdir", tmp_path / "w")
    assert {score["dataset"] for score in ran.json["scores"]} == {done["dataset"]}
    assert all(0 < score["mF1"] < 100 for score in ran.json["scores"])
    assert "TLS starter (3 of 30 slides)" in Path(ran.json["files"][0]).read_text("utf-8")

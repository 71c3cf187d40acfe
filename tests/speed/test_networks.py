"""Training, inference and encoding at paper scale, with real sampling and loading. A batch holds
16 patches on a GPU and 4 on a CPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from support.files import CARD, feature, geojson, square, write, write_sparse_slide
from support.models import EIGHT

from benchmark.datasets.store import feature_file
from benchmark.doctor.plain import PlainStep, plain_layout
from benchmark.execution.prepare import Preparation
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans
from benchmark.inference.model import ModelPredictor
from benchmark.scoring.tally import pooled_counts
from benchmark.training.batches import PatchSet, TrainingBatches, load
from benchmark.training.device import choose_devices
from benchmark.training.features import SlideEncoder
from benchmark.training.jobs import PRELOADED
from benchmark.training.settings import EncoderOptions
from benchmark.training.sources import Sources
from benchmark.training.step import Step
from benchmark.workspace import Workspace

GPU = torch.cuda.is_available()
SMALL, LARGE = (16_384, 16_384) if GPU else (2_048, 1_024), (40_960, 40_960)
kept = []


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def plan(model, scale="paper", size=SMALL):
        width, height = size
        if not (root := folder / str(width)).exists():
            labels = geojson(feature("tumour", square(100, 100, 800)))
            for number in range(3):
                slide = root / f"slides/s{number}.tif"
                write_sparse_slide(slide, width + number, height, lambda *_: True, 1, (1, 4, 16))
                write(root / f"annotations/s{number}.geojson", labels)
            write(root / "dataset.toml", CARD.replace("mine", f"width{width}"))
        settings = {"pretrained": False, "encoder": "resnet18"}
        settings |= {"batch_size": 4} if scale == "paper" and not GPU else {}
        choices = RunOptions(scale=scale, data=[root], models=[model], seeds=[0], settings=settings)
        workspace = Workspace.at(folder / "work")
        [run] = make_plans("table1", choices, workspace)[0].runs
        for slide in run.config.cohort.slides if run.config.model.encoder else ():
            rows = feature_file(slide, run.config.model.encoder.key, 512)
            rows.write([np.ones((rows.count, 512))])
        [device, *_] = choose_devices(None, scale == "demo")
        preparation = Preparation.for_runs([run], "test", workspace)
        preparation.optional *= size == SMALL
        preparation.run([device])
        return run, device

    return plan


def keep(make, *arguments):
    kept.append(make(*arguments))


def call_kept():
    patches = kept[0]()
    if GPU:
        torch.cuda.synchronize()
    return patches


@pytest.fixture
def timed_job(benchmark):
    """Times what `make(run, device)` returns in a process of its own, as `run` gives each job."""

    def time(make, run, device, rounds=2, warmup_rounds=1):
        context = multiprocessing.get_context("spawn" if GPU else "forkserver")
        context.set_forkserver_preload(PRELOADED)
        with ProcessPoolExecutor(1, context) as job:
            job.submit(keep, make, run, device).result()
            patches = benchmark.pedantic(
                lambda: job.submit(call_kept).result(), rounds=rounds, warmup_rounds=warmup_rounds
            )
        benchmark.extra_info["patches_a_second"] = patches / benchmark.stats["min"]
        assert patches

    return time


def our_model(run, device):
    device.take_over_process()
    device = device.set_up(run.config.recipe, run.config.model.network.thinning)
    return device.place(run.config.model.build()), device


def training_batches(run):
    patches = PatchSet(run.config.cohort.subset("train"), "pool", run.config.model.inputs())
    steps = 500 if GPU else 20 if run.config.scale == "demo" else 1
    return TrainingBatches(patches, run.config.recipe, 0), range(steps)


def plain_training(run, device):
    """It is spared all loading."""
    torch.set_num_threads(device.threads)
    step = PlainStep(run.config.model.build(), run.config.recipe, device)
    batches, steps = training_batches(run)
    batch = device.send(batches[0])

    def train():
        for number in steps:
            step(batch, 5e-5, number)
        return len(steps) * len(batch["mask"])

    return train


def our_training(run, device):
    (model, device), (batches, steps) = our_model(run, device), training_batches(run)
    step = Step(model, run.config.recipe, device)
    step.accelerate(batches[0], batches[1])

    def train():
        for number, batch in enumerate(load(batches, steps, device)):
            step(batch, 5e-5, number)
        return len(steps) * len(batch["mask"])

    return train


def plain_scoring(run, device):
    torch.set_num_threads(device.threads)
    model = plain_layout(run.config.model.build(), device).eval()
    patches = PatchSet(run.config.cohort.subset("test"), "tissue", run.config.model.inputs())

    @torch.no_grad()
    def score():
        counts = 0
        for indices in np.array_split(range(len(patches)), -(-len(patches) // 16)):
            batch = torch.utils.data.default_collate(list(map(patches.sample, indices)))
            logits = torch.nn.functional.interpolate(
                model(device.send(batch)), 256, mode="bilinear"
            )
            codes = batch["mask"].long() * 2 + logits.argmax(1).cpu()
            counts += np.bincount(codes.flatten(), minlength=4)[:4]
        return counts.any() and len(patches)

    return score


def our_scoring(run, device):
    model, device = our_model(run, device)
    predictor = ModelPredictor(model, run.config.model.inputs(), device)
    patches = PatchSet(run.config.cohort.subset("test"), "tissue", run.config.model.inputs())
    return lambda: pooled_counts(predictor.patches(patches), "annotated").any() and len(patches)


def encoding(run, device):
    source = Sources({}).encoder(EncoderOptions(encoder="uni"))
    encoder = SlideEncoder(source, device, pretrained=False)
    source.weights = None  # Its features are stored under a name that no real run reads.

    def encode():
        encoder.encode(run.config.cohort.slides, lambda _: None)
        return sum(slide.index.patches for slide in run.config.cohort.slides)

    return encode


@pytest.mark.parametrize("loop", [plain_training, our_training])
@pytest.mark.parametrize(("model", "scale"), [("unet", "demo"), *((m, "paper") for m in EIGHT)])
def test_training(benchmark, timed_job, planned, model, scale, loop):
    benchmark.group = f"Training {model} at {scale} scale"
    timed_job(loop, *planned(model, scale))


@pytest.mark.benchmark(group="A step with and without GNCAF, and on slides of 25,600 patches")
@pytest.mark.parametrize(
    ("model", "size"),
    [("transunet", SMALL), ("transunet+gncaf", SMALL), ("transunet+gncaf", LARGE)],
)
def test_gncafs_cost(timed_job, planned, model, size):
    timed_job(our_training, *planned(model, size=size), rounds=5)


@pytest.mark.parametrize("loop", [plain_scoring, our_scoring])
@pytest.mark.parametrize("model", ["unet", "transunet"])
def test_inference(benchmark, timed_job, planned, model, loop):
    benchmark.group = f"Scoring a slide with {model}"
    timed_job(loop, *planned(model), rounds=1)


@pytest.mark.skipif(not GPU, reason="a ViT-L needs a GPU")
def test_encoding_from_slide_files(timed_job, planned):
    timed_job(encoding, *planned("unet", size=LARGE), rounds=1, warmup_rounds=0)

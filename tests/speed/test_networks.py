"""Training, inference and encoding, with real sampling and loading. On a GPU these run at paper
scale and batch 16; on a CPU at demo scale, and for UNet also at paper scale and batch 2."""

import numpy as np
import pytest
import torch
from making import CARD, feature, geojson, square, write, write_sparse_slide
from test_step import EIGHT

from benchmark.datasets.store import feature_rows
from benchmark.scoring.tally import pooled_annotated
from benchmark.suites.plan import Choices, make_plans
from benchmark.suites.prepare import Preparation
from benchmark.training.batches import PatchSet, TrainingBatches, load
from benchmark.training.device import Device, choose_devices
from benchmark.training.features import SlideEncoder
from benchmark.training.inference import Predictor
from benchmark.training.sources import Sources
from benchmark.training.step import Step
from benchmark.workspace import Workspace

GPU = torch.cuda.is_available()
CASES = [(name, "paper" if GPU else "demo") for name in EIGHT] + [("unet", "paper")] * (not GPU)


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def plan(model, scale, side=16_000 if GPU else 4_000):
        if not (root := folder / str(side)).exists():
            for number in range(3):
                write_sparse_slide(
                    root / f"slides/s{number}.tif",
                    side + number,
                    side,
                    lambda *_: True,
                    1,
                    (1, 4, 16),
                )
                write(
                    root / f"annotations/s{number}.geojson",
                    geojson(feature("tumour", square(900, 900, 1500))),
                )
            write(root / "dataset.toml", CARD.replace("mine", f"side{side}"))
        settings = {"pretrained": False} | (
            {"batch_size": 2} if scale == "paper" and not GPU else {}
        )
        settings |= {"encoder": "resnet18"}
        workspace = Workspace.at(folder / "work")
        [run] = make_plans(
            "table1",
            Choices(scale, [model], seeds=[0], settings=settings),
            [str(root)],
            [],
            workspace,
        )[0].runs
        for slide in run.cohort.slides if run.blueprint.encoder else ():
            feature_rows(slide, run.blueprint.encoder.key, 512).write(
                [np.ones((slide.survey.patches, 512))]
            )
        [device, *_] = choose_devices(None, scale == "demo")
        preparation = Preparation.for_runs([run], "test", workspace)
        preparation.optional *= side < 20_000
        preparation.carry_out([device])
        return run, device

    return plan


def finish():
    if GPU:
        torch.cuda.synchronize()


def plain_device(device):
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(device.threads)
    return Device(device.name, device.threads)


def plain_training(run, device, batches):
    """Float32, the default memory layout and unfused Adam. It is spared all loading."""
    device = plain_device(device)
    model, batch = run.blueprint.build().to(device.name), device.send(batches[0])
    model.normalise.register_forward_hook(lambda _, __, image: image.contiguous())
    optimiser = torch.optim.Adam(model.parameters(), 5e-5)

    def train(steps):
        for _ in range(steps):
            optimiser.zero_grad()
            model.loss(batch).backward()
            optimiser.step()
        finish()

    return train


def our_training(run, device, batches):
    device = device.set_up(run.blueprint.settings)
    step = Step(device.place(run.blueprint.build()), run.blueprint.settings, device)
    step.accelerate(batches[0], batches[1])

    def train(steps):
        for number, batch in enumerate(load(batches, range(steps), device)):
            step(batch, 5e-5, number)
        finish()

    return train


def time_training(benchmark, run, device, loop):
    torch.compiler.reset()
    settings = run.blueprint.settings
    patches = PatchSet(run.cohort.part("train"), "pool", run.blueprint.inputs())
    train = loop(run, device, TrainingBatches(patches, settings, 0))
    steps = 500 if GPU else 10 if run.scale == "demo" else 1
    train(min(steps, 3))
    benchmark.pedantic(train, [steps], rounds=3)
    benchmark.extra_info["patches_a_second"] = steps * settings.batch_size / benchmark.stats["min"]


@pytest.mark.parametrize("loop", [plain_training, our_training])
@pytest.mark.parametrize(("model", "scale"), CASES)
def test_training(benchmark, planned, model, scale, loop):
    benchmark.group = f"Training {model} at {scale} scale"
    time_training(benchmark, *planned(model, scale), loop)


@pytest.mark.parametrize(
    ("model", "side"),
    [("transunet", 4_000), ("transunet+gncaf", 4_000), ("transunet+gncaf", 40_000)],
)
def test_gncafs_cost(benchmark, planned, model, side):
    benchmark.group = "A step with and without GNCAF, on slides of 256 and of 24,000 patches"
    time_training(benchmark, *planned(model, "paper", side), our_training)


@pytest.mark.parametrize("loop", ["plain", "ours"])
@pytest.mark.parametrize("model", ["unet", "transunet"])
def test_inference(benchmark, planned, model, loop):
    benchmark.group = f"Scoring a slide with {model}"
    run, device = planned(model, CASES[0][1])
    network, patches = (
        run.blueprint.build().eval(),
        PatchSet(run.cohort.part("test"), "tissue", run.blueprint.inputs()),
    )

    @torch.no_grad()
    def plain():
        counts = 0
        for start in range(0, len(patches), 16):
            batch = torch.utils.data.default_collate(
                [patches.sample(n) for n in range(len(patches))[start:][:16]]
            )
            logits = torch.nn.functional.interpolate(
                network(device.send(batch)), 256, mode="bilinear"
            )
            codes = batch["mask"].long() * 2 + logits.argmax(1).cpu()
            counts += np.bincount(codes.flatten(), minlength=512)[:4]
        return counts

    if loop == "plain":
        device = plain_device(device)
        network.to(device.name).normalise.register_forward_hook(lambda _, __, x: x.contiguous())
    else:
        device = device.set_up(run.blueprint.settings)
        predictor = Predictor(device.place(network), device)
    score = plain if loop == "plain" else lambda: pooled_annotated(predictor.slides(patches))
    assert benchmark.pedantic(score, rounds=2, warmup_rounds=1).sum()


@pytest.mark.skipif(not GPU, reason="a ViT-L needs a GPU")
def test_encoding_from_slide_files(benchmark, planned):
    run, device = planned("unet", "paper")
    source = Sources({}).encoder(run.blueprint.settings.changed({"encoder": "uni"}, "bench"))
    encoder, slides = SlideEncoder(source, device, pretrained=False), run.cohort.slides
    source.weights = None  # Its features are stored under a name that no real run reads.
    benchmark.pedantic(encoder.encode, [slides, lambda _: None], rounds=1)
    benchmark.extra_info["patches_a_second"] = (
        sum(s.survey.patches for s in slides) / benchmark.stats["min"]
    )

"""What every model must do to be trained and scored here, as a test that explains its failures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from baselines.losses import IGNORED
from baselines.options import Options
from baselines.registry import ModelSpec
from baselines.scale import Scale
from baselines.segmenter import FEATURE_WIDTH, Segmenter
from baselines.simulated_gpu import simulate
from gncaf.encoders import ENCODERS, PatchEncoder
from gncaf.encoders.encoder import FINE_CELLS
from gncaf.graph import diamond

CLASSES, BATCH, GPU_BATCH = 4, 2, 16
OVERFIT_STEPS, OVERFIT_ACCURACY = 300, 0.9


class ContractError(Exception):
    """A model failed one of the checks."""


def check_contract(model: ModelSpec, scale: Scale, overfit: bool) -> list[str]:
    """Run the checks and return their names. The first that fails raises `ContractError`."""
    passed: list[str] = []

    @contextmanager
    def checking(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = (
                error if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
            )
            raise ContractError(
                f"{model.name} at {scale.size} px fails at {name}. {cause}"
            ) from error
        passed.append(name)

    build = partial(build_untrained, model, scale)
    with torch.random.fork_rng(devices=[]), model.running():
        torch.manual_seed(0)
        batch = batch_for(model, scale.size)
        with checking("building"):
            segmenter = build().to(memory_format=torch.channels_last)
        with checking("shapes"):
            _check_shapes(segmenter, batch)
        with checking("gradients"):
            _check_gradients(segmenter, batch)
        with checking("saving and loading"):
            _check_round_trip(segmenter, build, batch)
        for name in sorted({"wide", "window", "neighbours", "fine"}.intersection(segmenter.inputs)):
            with checking(f"using `{name}`"):
                if torch.equal(
                    _logits(segmenter, batch),
                    _logits(segmenter, batch | {name: batch[name].flip(0)}),
                ):
                    raise ContractError(
                        "Changing it does not change the logits. Does the decoder read it?"
                    )
        if model.has_memory:
            with checking("filling the memory"):
                _check_memory(segmenter, batch)
        if overfit:
            with checking("overfitting one batch"):
                _check_overfitting(segmenter, batch)
    return passed


def check_for_gpu(model: ModelSpec, scale: Scale) -> list[str]:
    """List what would slow the model on a GPU. Raises `ContractError` if it would fail there."""
    with torch.random.fork_rng(devices=[]), model.running():
        batch = batch_for(model, scale.size, GPU_BATCH)
        found = simulate(build_untrained(model, scale), batch, model.architecture.deterministic)
    if found.errors:
        raise ContractError(
            f"{model.name} at {scale.size} px fails on a simulated GPU. {' '.join(found.errors)}"
        )
    return found.slowdowns


def build_untrained(
    model: ModelSpec,
    scale: Scale,
    context: Options | None = None,
    encoder: PatchEncoder | None = None,
) -> Segmenter:
    """Build a model with random weights for `batch_for`. The default encoder is ResNet-18."""
    if model.architecture.accepts("encoder"):
        encoder = encoder or ENCODERS["resnet18"].build(max(scale.size, 128))
    return Segmenter(model, CLASSES, scale, context, encoder=encoder, fine_width=FEATURE_WIDTH)


def batch_for(
    model: ModelSpec, size: int, count: int = BATCH, context: Options | None = None
) -> dict[str, Tensor]:
    """`example_batch`, with the views and the neighbourhood that a model takes."""
    batch = example_batch(size, 0, count)
    for name, (pixels, _) in model.views().items():
        margins = (0, 0, *[size * (pixels - 1) // 2] * 4)
        batch[name] = functional.pad(batch.get(name, batch["image"]), margins, value=240)
    if neighbourhood := model.neighbourhood(context):
        places, cells = len(neighbourhood.offsets), (neighbourhood.fine_places, *[FINE_CELLS] * 2)
        batch["present"] = torch.arange(places).expand(count, -1) % 5 != 4
        batch["neighbours"] = torch.randn(count, places, 1 if model.has_memory else FEATURE_WIDTH)
        batch["offsets"] = torch.tensor(neighbourhood.offsets).float().repeat(count, 1, 1)
        batch["fine"] = torch.randn(count, *cells, FEATURE_WIDTH)
    return batch


def example_batch(size: int, reach: int = 3, count: int = BATCH) -> dict[str, Tensor]:
    """Noisy images of two halves, whose colour tells their class."""
    halves = torch.arange(2 * count).view(count, 1, 2) % CLASSES
    mask = halves.repeat_interleave(size // 2, 2).repeat(1, size, 1)
    colours = torch.tensor([(220, 160, 200), (60, 40, 130), (200, 50, 90), (130, 140, 220)])
    image = (colours[mask] + torch.randint(-20, 20, (count, size, size, 3))).byte()
    mask[:, 0] = IGNORED
    places = len(diamond(reach))
    present = torch.arange(places).expand(count, -1) % 5 != 4
    neighbours = torch.randn(count, places, FEATURE_WIDTH)
    return {
        "image": image,
        "wide": image.flip(2),
        "mask": mask.byte(),
        "neighbours": neighbours,
        "present": present,
    }


@torch.no_grad()
def _logits(segmenter: Segmenter, batch: dict[str, Tensor]) -> Tensor:
    return segmenter.eval()(batch)


def _check_shapes(segmenter: Segmenter, batch: dict[str, Tensor]) -> None:
    logits, wanted = _logits(segmenter, batch), (BATCH, CLASSES, *batch["mask"].shape[1:])
    found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    if found != wanted:
        raise ContractError(
            f"It returns {found}; logits must be (batch, classes, height, width) = {wanted}."
        )
    if not logits.isfinite().all():
        raise ContractError("Its logits are not finite.")


def _check_gradients(segmenter: Segmenter, batch: dict[str, Tensor]) -> None:
    segmenter.train().loss(batch).backward()
    learned = {name: each.grad for name, each in segmenter.named_parameters() if each.requires_grad}
    if faulty := [
        name for name, grad in learned.items() if grad is None or not grad.isfinite().all()
    ]:
        raise ContractError(
            f"{len(faulty)} parameters get no finite gradient, among them {faulty[0]}. "
            "Remove or freeze those that the output does not use."
        )
    segmenter.zero_grad()


def _check_round_trip(
    segmenter: Segmenter, build: Callable[[], Segmenter], batch: dict[str, Tensor]
) -> None:
    state = {name: value.contiguous().clone() for name, value in segmenter.state_dict().items()}
    copy = build().to(memory_format=torch.channels_last)
    copy.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    if not torch.equal(_logits(segmenter, batch), _logits(copy, batch)):
        raise ContractError(
            "A copy with the same state gives other logits. Is a tensor neither a parameter nor "
            "a buffer, or is something random in evaluation mode?"
        )


@torch.no_grad()
def _check_memory(segmenter: Segmenter, batch: dict[str, Tensor]) -> None:
    embeddings = segmenter.eval().embed(batch)
    if not embeddings.half().isfinite().all():
        raise ContractError("Its bottleneck's mean is not finite in float16.")
    alone = segmenter.embed({view: batch[view][[0] * BATCH] for view in segmenter.views})
    if (alone[0] - embeddings[0]).norm() > 1e-3 * embeddings[0].norm():
        raise ContractError("A patch's embedding depends on the other patches of its batch.")


def _check_overfitting(segmenter: Segmenter, batch: dict[str, Tensor]) -> None:
    optimiser = torch.optim.Adam(segmenter.parameters(), 2e-3, fused=True)
    known, accuracy = batch["mask"] != IGNORED, 0.0
    for step in range(1, OVERFIT_STEPS + 1):
        optimiser.zero_grad()
        segmenter.train().loss(batch).backward()
        optimiser.step()
        if step % 10 == 0:
            right = _logits(segmenter, batch).argmax(1) == batch["mask"]
            if (accuracy := right[known].float().mean().item()) >= OVERFIT_ACCURACY:
                return
    raise ContractError(
        f"After {OVERFIT_STEPS} steps only {accuracy:.0%} of its pixels are right, and "
        f"{OVERFIT_ACCURACY:.0%} must be."
    )

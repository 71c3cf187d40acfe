"""The fast step. A stand-in for CUDA graphs lets its logic run on any machine."""

from unittest import mock

import pytest
import torch
from support.models import EIGHT

from baselines.registry import find_model
from benchmark.inference.model import ModelPredictor
from benchmark.training import step
from benchmark.training.device import Device
from benchmark.training.model_config import ModelConfig
from benchmark.training.recipe import Recipe
from benchmark.training.settings import Settings
from benchmark.training.sources import Sources

DEMO = Recipe.at("demo")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def configured(name):
    network, _, encoding, context = Settings.of(spec := find_model(name), "demo", {})
    return ModelConfig(
        spec, 4, network, encoding, context, encoding and Sources({}).encoder(encoding)
    )


def trained(device, name="unet+gncaf", accelerate_at=0):
    """The weights and losses of four steps, and how they were taken."""
    torch.manual_seed(0)
    model, losses = device.place(configured(name).build()), []
    batches = [
        {k: v[n::4] for k, v in configured(name).example_batch(16).items()} for n in range(4)
    ]
    take = step.Step(model, DEMO, device)
    for number, batch in enumerate(batches):
        if number == accelerate_at:
            take.accelerate(*batches[:2])
        losses.append(take(batch, 2.0 ** -(8 + number), seed=number).item())
    weights = torch.cat([each.flatten().float().cpu() for each in model.state_dict().values()])
    return weights, losses, take.execution_mode


def replaying(work):
    work()
    return work


@pytest.mark.parametrize("resumed_at", [0, 2])
def test_trial_steps_and_replays_leave_the_training_as_it_was(monkeypatch, resumed_at):
    monkeypatch.setattr(step, "record", replaying)
    plain = trained(Device("cpu", 1), "transunet+gncaf")
    captured = trained(Device("cpu", 1, captures=True), "transunet+gncaf", resumed_at)
    assert torch.equal(plain[0], captured[0]) and plain[1] == captured[1]
    assert captured[2] == ["eager", "captured"]


@pytest.mark.parametrize(
    "fault",
    ["raises", "replays another loss", "skips the update", "freezes the rate", "does not compile"],
)
def test_a_model_that_cannot_be_sped_up_still_trains_and_says_so(monkeypatch, capsys, fault):
    def record(work):
        work()
        if fault == "raises":
            raise RuntimeError("it reads a value back")
        if fault == "replays another loss":
            return lambda: 2 * work()

        def replay():
            """It gives the right loss at first, which is why whole updates are compared."""
            [group] = optimisers[-1].param_groups
            with mock.patch.dict(
                group, lr=0.0 if fault == "skips the update" else DEMO.learning_rate
            ):
                return work()

        return replay

    optimisers, launch = [], step.Step._launch
    monkeypatch.setattr(
        step.Step, "_launch", lambda s, b: optimisers.append(s.optimiser) or launch(s, b)
    )

    monkeypatch.setattr(step, "record", record)
    monkeypatch.setattr(
        torch, "compile", lambda function, **_: lambda batch: function(batch) / None
    )
    compiles = fault == "does not compile"
    weights, _, execution_mode = trained(Device("cpu", 1, compiles=compiles, captures=not compiles))
    assert torch.equal(weights, trained(Device("cpu", 1))[0]) and execution_mode == ["eager"]
    assert f"cannot be {'compiled' if compiles else 'captured'}" in capsys.readouterr().err


def test_bfloat16_follows_the_losses_of_float32():
    _, exact, _ = trained(Device("cpu", 1))
    _, rounded, _ = trained(Device("cpu", 1, bfloat16=True))
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.02)


@pytest.mark.slow
def test_a_compiled_step_follows_the_plain_one():
    _, losses, execution_mode = trained(Device("cpu", 1, compiles=True))
    assert execution_mode == ["compiled"] and losses == pytest.approx(
        trained(Device("cpu", 1))[1], rel=0.01
    )


@needs_gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", EIGHT)
def test_on_a_gpu_the_fast_step_is_taken_repeats_exactly_and_follows_the_plain_one(name):
    torch.compiler.reset()
    fast, plain = (Device("cuda", 1).set_up(Recipe(fast=each)) for each in (True, False))
    first, second = (trained(fast, f"{name}+gncaf") for _ in range(2))
    assert first[2] == ["compiled", "captured"] and torch.equal(first[0], second[0])
    assert first[1] == pytest.approx(trained(plain, f"{name}+gncaf")[1], rel=0.1)


def test_inference_compiles_once_and_only_for_a_large_job(monkeypatch):
    compiled, config = [], configured("unet")
    monkeypatch.setattr(torch, "compile", lambda run, **_: compiled.append(run) or run)
    after_long_training = Device("cpu", 1, compiles=True, can_compile=True)
    predictor = ModelPredictor(config.build(), config.inputs(), after_long_training)
    for patches, times in ((20_000, 0), (10**6, 1), (10**6, 1)):
        predictor.start(config.example_batch(2), 32, patches)
        assert len(compiled) == times

"""The fast step. A stand-in for CUDA graphs lets its logic run on any machine."""

import pytest
import torch
from support.models import EIGHT

from baselines.registry import find_model
from benchmark.errors import UserError
from benchmark.settings import SCALES
from benchmark.training import step
from benchmark.training.device import Device, choose_devices
from benchmark.training.model_config import ModelConfig
from benchmark.training.sources import Sources

DEMO = SCALES["demo"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def blueprint(name):
    encoder = Sources({}).encoder(DEMO) if find_model(name).uses_encoder else None
    return ModelConfig(find_model(name), 4, DEMO, None, encoder)


def trained(device, name="unet+gncaf", accelerate_at=0):
    """The weights and losses of four steps, and how they were taken."""
    torch.manual_seed(0)
    model, losses = device.place(blueprint(name).build()), []
    batches = [{k: v[n::4] for k, v in blueprint(name).example_batch(16).items()} for n in range(4)]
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


@pytest.mark.parametrize("fault", ["raises", "replays another loss", "does not compile"])
def test_a_model_that_cannot_be_sped_up_still_trains_and_says_so(monkeypatch, capsys, fault):
    def record(work):
        loss = work()
        if fault == "raises":
            raise RuntimeError("it reads a value back")
        return lambda: 2 * loss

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


@pytest.mark.parametrize(
    ("capability", "changes", "expected"),
    [
        ((9, 0), {}, (True, True, True)),
        ((9, 0), {"steps": 100}, (True, False, True)),
        ((9, 0), {"fast": False}, (False, False, False)),
        ((7, 0), {}, (False, True, True)),
        ((6, 1), {}, (False, False, True)),
    ],
)
def test_each_gpu_gets_what_it_can_do(monkeypatch, capability, changes, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda _: None)
    device = Device("cuda:0", 1).set_up(SCALES["paper"].changed(changes, "test"))
    assert (device.bfloat16, device.compiles, device.captures) == expected


def test_each_gpu_gets_one_job(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [each.name for each in choose_devices(None, False, gpus="all")] == [
        "cuda:0",
        "cuda:1",
        "cuda:2",
    ]
    with pytest.raises(UserError, match="the GPUs here are 0, 1, 2"):
        choose_devices(None, False, gpus="1,3")


@pytest.mark.slow
@pytest.mark.parametrize("name", EIGHT)
def test_no_step_reads_a_value_back_or_leaves_a_tensor_on_the_host(name):
    device, plan = Device("meta", 1), blueprint(f"{name}+gncaf")
    model = device.place(plan.build())
    model.loss(device.send(plan.example_batch(2))).backward()
    assert all(each.grad.is_meta for each in model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("name", EIGHT)
def test_every_model_traces_as_one_graph(name):
    torch.compiler.reset()
    plan = blueprint(f"{name}+gncaf")
    model, batch = plan.build().eval(), plan.example_batch(2)
    whole = torch.compile(model.loss, fullgraph=True, dynamic=False, backend="eager")
    torch.testing.assert_close(whole(batch), model.loss(batch))
    model.train()
    assert whole(batch).requires_grad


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
    fast, plain = (
        Device("cuda", 1).set_up(SCALES["paper"].changed({"fast": each}, "test"))
        for each in (True, False)
    )
    first, second = (trained(fast, f"{name}+gncaf") for _ in range(2))
    assert first[2] == ["compiled", "captured"] and torch.equal(first[0], second[0])
    assert first[1] == pytest.approx(trained(plain, f"{name}+gncaf")[1], rel=0.1)

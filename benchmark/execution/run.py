"""Doing one run, from its first step to its result file."""

from contextlib import ExitStack, suppress
from functools import partial

from filelock import Timeout
from torch import OutOfMemoryError

from baselines.segmenter import Segmenter
from baselines.user_code import LIBRARY_DIGEST
from benchmark.console import ProgressCallback, share_of
from benchmark.errors import UserError
from benchmark.execution.copying import copy_trained
from benchmark.experiment.config import Run, RunConfig
from benchmark.inference.model import ModelPredictor
from benchmark.inference.run_folder import (
    keep_encoder,
    keep_plugins,
    load_trained_weights,
    save_trained_weights,
)
from benchmark.inference.screen import SCREEN_FILE
from benchmark.inference.screen_training import keep_screen
from benchmark.inference.trained import slide_predictor
from benchmark.scoring.cohorts import describe_cohort, save_seen_patients
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.predictor import SlidePredictor
from benchmark.scoring.results import (
    CHECKPOINT_FILE,
    RECORD_FILE,
    WEIGHTS_FILE,
    HeldOut,
    RunRecord,
    demo_notice,
)
from benchmark.scoring.tally import pooled_counts, save_result
from benchmark.storage import lock, sha256
from benchmark.training.batches import PatchSet, TrainingBatches
from benchmark.training.checkpoints import History
from benchmark.training.costs import count_flops, encoder_cost
from benchmark.training.device import Device, versions
from benchmark.training.features import stored_precision
from benchmark.training.loop import train
from benchmark.training.model_config import ModelConfig
from benchmark.training.probe import agree, initial_outputs
from benchmark.training.seeds import INITIAL_WEIGHTS, stream

TRAINING_SHARE = 0.95


def execute(
    run: Run, subset: HeldOut, wait: bool, device: Device, progress: ProgressCallback
) -> bool:
    """Do whatever is left. If another command is doing it, `wait` for that or return False."""
    try:
        with ExitStack() as held:
            for folder in dict.fromkeys([run.folder, run.training.folder]):
                held.enter_context(lock(folder, wait))
            with run.config.model.spec.running():
                if not run.is_finished(subset):
                    _finish(run, subset, device, progress)
    except Timeout:
        return False
    return True


def _finish(run: Run, subset: HeldOut, device: Device, progress: ProgressCallback) -> None:
    config, trained = run.config, run.training.folder
    set_up = partial(device.set_up, config.recipe, config.model.network.thinning)
    share = TRAINING_SHARE * (not run.is_trained)
    model = _trained_model(run.training, device := set_up(), share_of(progress, 0, share))
    record = RunRecord.load(trained / RECORD_FILE)
    if config.inference == "grid":
        predictor: SlidePredictor = ModelPredictor(model, config.model.inputs(), device)
    else:
        record = record.scored_by(config.inference).model_copy(update={"key": config.key})
        copy_trained(trained, run.folder, record)
        predictor = slide_predictor(model, config.model, set_up, config.inference, run.folder)
    slides = config.cohort.subset(subset)
    predictions = predictor.predict(slides, share_of(progress, share, 1))
    save_result(run.folder, record, subset, slides, predictions)


def _trained_model(run: Run, device: Device, progress: ProgressCallback) -> Segmenter:
    """Load the run's model, or train it. Its folder then has a screen too."""
    config, folder = run.config, run.folder
    folder.mkdir(exist_ok=True)
    for draft in folder.glob(".tmp*"):  # safetensors leaves these when it is killed.
        draft.unlink()
    _check_code(config.model, device)
    device.seed(stream(config.seed, INITIAL_WEIGHTS))
    model = device.place(config.model.build())
    if run.is_trained:
        load_trained_weights(folder, model)
    else:
        _train(run, model, device, progress)
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    if not (folder / SCREEN_FILE).exists():
        keep_screen(config.cohort, config.recipe.steps, folder, run.workspace.cache)
    return model


def _check_code(config: ModelConfig, device: Device) -> None:
    """Stop if the model is no longer the one that the key was made from."""
    if config.identity.library != LIBRARY_DIGEST:
        raise UserError(
            "The code of the built-in models has changed since the run was planned. Run the "
            "command again, or restart Python."
        )
    if expected := config.identity.initial_weights:
        device.seed(0)
        if not agree(initial_outputs(config.for_probing().build(pretrained=False)), expected):
            raise UserError(
                f"{config.spec.name} starts from other weights than when the run was planned. "
                "If a file that it loads has changed, run the command again."
            )


def _train(run: Run, model: Segmenter, device: Device, progress: ProgressCallback) -> None:
    config, folder, inputs = run.config, run.folder, run.config.model.inputs()
    plugin = keep_plugins(config.model, folder)
    keep_encoder(config.model, folder, run.workspace)
    pool = PatchSet(config.cohort.subset("train"), config.recipe.training_patches, inputs)
    scope = config.recipe.checkpoint_scope
    validation = PatchSet(config.cohort.subset("validation"), scope, inputs)
    predictor = ModelPredictor(model, inputs, device)

    def validate() -> float:
        return mean_scores(pooled_counts(predictor.patches(validation, packed=True), scope))["mF1"]

    batches = TrainingBatches(pool, config.recipe, config.seed)
    history = train(model, batches, validate, device, folder, progress, config.model.standardises)
    save_trained_weights(folder, model, config.model)
    save_seen_patients(config.cohort, folder, run.workspace.cache)
    record = _record(config, history, device)
    record.plugin, record.weights_sha256 = plugin, sha256(folder / WEIGHTS_FILE)
    record.parameters = sum(parameter.numel() for parameter in model.parameters())
    record.flops = count_flops(model, device.send(config.model.example_batch(1)))
    if (source := config.model.frozen_encoder) and source.encoder:
        with suppress(OutOfMemoryError):  # A finished training is worth more than this figure.
            record.encoder_cost = encoder_cost(source, device, run.workspace.cache)
    record.save(folder / RECORD_FILE)


def _record(config: RunConfig, history: History, device: Device) -> RunRecord:
    model = config.model
    hardware = device.describe() | {"step": history.execution_mode}
    if model.frozen_encoder and model.frozen_encoder.encoder:
        hardware["feature_precision"] = stored_precision(config.cohort.slides, model.frozen_encoder)
    descriptions = {"training": config.recipe.describe(), "context": model.describe_context()}
    return RunRecord(
        notice=demo_notice(config.cohort.synthetic, config.scale),
        key=config.key,
        model=model.spec.name,
        title=model.spec.title,
        seed=config.seed,
        scale=config.scale,
        cohort=describe_cohort(config.cohort),
        saw_tcga=model.saw_tcga,
        settings=config.settings.values(),
        changed=config.changed,
        descriptions={topic: words for topic, words in descriptions.items() if words},
        encoder=model.encoder and model.encoder.label,
        weights={file.label: file.record for file in model.weights},
        revision=model.identity.revision,
        curve=history.curve,
        best_step=history.best.step,
        still_improving=history.still_improving,
        seconds=history.seconds,
        versions=versions(),
        hardware=hardware,
    )

"""All that it takes to build a model and to feed it, whether it is to be trained or used."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from baselines.registry import ModelSpec
from baselines.scale import Scale
from baselines.segmenter import ContextOptions, Segmenter
from benchmark.datasets.store import View
from benchmark.settings import ENCODER_SETTINGS, GNCAF_SETTINGS, Settings
from benchmark.storage import key
from benchmark.training.batches import Inputs
from benchmark.training.neighbourhoods import Context, Features
from benchmark.training.probe import Outputs
from benchmark.training.sources import FeatureSource, WeightsFile
from gncaf import GraphOptions
from gncaf.graph import diamond

MAX_PROBED_SIZE = 256
ARCHITECTURE_SETTINGS = {"size", "thinning"} | GNCAF_SETTINGS


class Identity(NamedTuple):
    """What probing found out about a model's code."""

    revision: str
    library: str
    """A digest of the built-in models' source at that time."""
    initial_weights: Outputs | None
    """For a plugin, which may read files in ways that cannot be seen."""
    bytes: int


@dataclass(frozen=True)
class ModelConfig:
    model: ModelSpec
    classes: int
    settings: Settings
    start: WeightsFile | None
    encoder: FeatureSource | None
    identity: Identity | None = None

    @property
    def model_name(self) -> str:
        return self.model.name

    @property
    def architecture_key(self) -> str:
        """The same for blueprints that build the same network."""
        shape = {name: each for name, each in self.recipe.items() if name in ARCHITECTURE_SETTINGS}
        encoder = self.encoder and (self.encoder.architecture_key, self.encoder.width)
        return key(self.model_name, self.classes, shape, encoder)

    def for_probing(self) -> "ModelConfig":
        """The same network, small enough for one pass on a CPU."""
        changes = {"size": min(self.settings.size, MAX_PROBED_SIZE), "fine_tune_encoder": False}
        return replace(self, settings=self.settings.model_copy(update=changes))

    def example_batch(self, size: int) -> dict[str, Tensor]:
        """Random patches of the right shapes, and always the same ones."""
        generator = torch.Generator().manual_seed(0)

        def images(side: int, *leading: int) -> Tensor:
            return torch.randint(256, (size, *leading, side, side, 3), generator=generator).byte()

        views = views_of(self.model, self.settings)
        batch = {name: images(view.size) for name, view in views.items()}
        batch["mask"] = batch["image"][..., 0] % self.classes
        if self.encoder and self.model.variant:
            places = len(diamond(self.graph.reach))
            batch["present"] = torch.arange(places).repeat(size, 1) % 5 != 4
            batch["neighbours"] = (
                torch.rand(size, places, self.encoder.width, generator=generator)
                if self.frozen_encoder
                else images(self.encoder.size, places)
            )
        return batch

    @property
    def recipe(self) -> dict[str, object]:
        """The settings that this model reads."""
        unread = set() if self.encoder else ENCODER_SETTINGS
        return self.settings.model_dump(
            exclude=unread if self.model.variant else unread | GNCAF_SETTINGS
        )

    @property
    def saw_tcga(self) -> bool | None:
        """Whether any of its weights were pretrained on TCGA slides; None if that is not known."""
        answers = {
            self.model.architecture.pretrained_on_tcga,
            self.encoder.saw_tcga if self.encoder else False,
            None if self.start and self.start.is_users else False,
        }
        return True in answers or (None if None in answers else False)

    @property
    def weights(self) -> list[WeightsFile]:
        return [file for file in (self.start, self.encoder and self.encoder.weights) if file]

    @property
    def graph(self) -> GraphOptions:
        settings = self.settings
        return GraphOptions(
            settings.aggregation, settings.hops, settings.graph_width, settings.graph_dropout
        )

    @property
    def frozen_encoder(self) -> FeatureSource | None:
        """The source of its neighbours' features, if those are stored."""
        return self.encoder if self.model.variant and not self.settings.fine_tune_encoder else None

    def inputs(self) -> Inputs:
        views = views_of(self.model, self.settings)
        variant, source = self.model.variant, self.encoder
        if not (variant and source):
            return Inputs(views)
        nodes = Features(source.key, source.width) if self.frozen_encoder else View(source.size)
        return Inputs(views, Context(variant, self.graph.reach, nodes))

    def build(self, pretrained: bool = True) -> Segmenter:
        """Without `pretrained`, no file of weights is read."""
        settings, source = self.settings, self.encoder
        width = source.width if source else 0
        with self.start.checked() if self.start and pretrained else nullcontext() as start:
            return Segmenter(
                self.model,
                self.classes,
                Scale(settings.size, settings.thinning),
                ContextOptions(width, self.graph, settings.fusion, settings.fine_tune_encoder),
                start,
                source.build(pretrained) if source and self._runs_encoder else None,
            )

    @property
    def _runs_encoder(self) -> bool:
        return self.model.architecture.accepts("encoder") or self.settings.fine_tune_encoder


def views_of(model: ModelSpec, settings: Settings) -> dict[str, View]:
    zoom = model.architecture.wide_view
    return {"image": View(settings.size)} | ({"wide": View(settings.size, zoom)} if zoom else {})

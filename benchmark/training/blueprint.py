"""All that it takes to build a model and to feed it, whether it is to be trained or used."""

from dataclasses import dataclass
from pathlib import Path

from baselines.plugins import load_plugins
from baselines.registry import Model, find_model
from baselines.scale import Scale
from baselines.segmenter import ContextOptions, Segmenter
from benchmark.datasets.store import View
from benchmark.settings import ENCODER_SETTINGS, GNCAF_SETTINGS, Settings
from benchmark.training.batches import Inputs
from benchmark.training.neighbourhoods import Context, Features
from benchmark.training.sources import FeatureSource, WeightsFile
from gncaf import GraphOptions


@dataclass(frozen=True)
class Blueprint:
    model_name: str
    classes: int
    settings: Settings
    start: WeightsFile | None
    encoder: FeatureSource | None
    plugins: tuple[Path, ...]

    @property
    def model(self) -> Model:
        load_plugins(self.plugins)
        return find_model(self.model_name)

    @property
    def recipe(self) -> dict[str, object]:
        """The settings that this model reads."""
        unread = set() if self.encoder else ENCODER_SETTINGS
        return self.settings.model_dump(
            exclude=unread if self.model.variant else unread | GNCAF_SETTINGS
        )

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
        return Segmenter(
            self.model,
            self.classes,
            Scale(settings.size, settings.thinning),
            ContextOptions(width, self.graph, settings.fusion, settings.fine_tune_encoder),
            self.start.path if self.start and pretrained else None,
            source.build(pretrained) if source and self._runs_encoder else None,
        )

    @property
    def _runs_encoder(self) -> bool:
        return self.model.architecture.accepts("encoder") or self.settings.fine_tune_encoder


def views_of(model: Model, settings: Settings) -> dict[str, View]:
    zoom = model.architecture.wide_view
    return {"image": View(settings.size)} | ({"wide": View(settings.size, zoom)} if zoom else {})

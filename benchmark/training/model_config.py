"""All that it takes to build a model and to feed it, whether it is to be trained or used."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from baselines.context.method import Neighbourhood
from baselines.losses import IGNORED
from baselines.options import Options
from baselines.registry import ModelSpec
from baselines.scale import Scale
from baselines.segmenter import Segmenter
from benchmark.datasets.store import View
from benchmark.storage import key
from benchmark.training.batches import Inputs
from benchmark.training.neighbourhoods import Context, Features, Memory
from benchmark.training.probe import Outputs
from benchmark.training.settings import EncoderOptions, FeatureOptions, NetworkOptions
from benchmark.training.sources import FeatureSource, WeightsFile
from gncaf.encoders.encoder import FINE_CELLS

MAX_PROBED_SIZE = 256


class Identity(NamedTuple):
    """What probing found out about a model's code."""

    revision: str = ""
    library: str = ""
    """A digest of the built-in models' source at that time."""
    initial_weights: Outputs | None = None
    """The norms of a plugin's initial weights, since it may read files that are not tracked."""
    bytes: int = 0


@dataclass(frozen=True)
class ModelConfig:
    spec: ModelSpec
    classes: int
    network: NetworkOptions
    encoding: EncoderOptions | None = None
    context: Options | None = None
    encoder: FeatureSource | None = None
    pretrained_weights: WeightsFile | None = None
    identity: Identity = Identity()  # noqa: RUF009 (a tuple)

    @property
    def architecture_key(self) -> str:
        """A key that is the same for configurations that build the same network."""
        options = self.context and self.context.model_dump(exclude_defaults=True)
        encoder = self.encoder and (self.encoder.architecture_key, self.encoder.width)
        shape = self.network.size, self.network.thinning
        used = [(each.setting, each.name) for each in self.spec.extensions]
        return key(self.spec.name, self.classes, shape, options, encoder, *used)

    @property
    def plugins_digest(self) -> str | None:
        """A hash of the files of every plugin that it uses."""
        return "+".join(plugin.digest for plugin in self.spec.plugins) or None

    @property
    def weights(self) -> list[WeightsFile]:
        files = self.pretrained_weights, self.encoder and self.encoder.weights
        return [file for file in files if file]

    @property
    def saw_tcga(self) -> bool | None:
        """Whether any of its weights were pretrained on TCGA slides; None if that is not known."""
        answers = {
            self.spec.architecture.pretrained_on_tcga,
            self.encoder.saw_tcga if self.encoder else False,
            None if self.pretrained_weights and self.pretrained_weights.is_users else False,
        }
        return True in answers or (None if None in answers else False)

    @property
    def fine_tunes(self) -> bool:
        return isinstance(self.encoding, FeatureOptions) and self.encoding.fine_tune_encoder

    @property
    def standardises(self) -> bool:
        return isinstance(self.encoding, FeatureOptions) and self.encoding.standardise_features

    @property
    def frozen_encoder(self) -> FeatureSource | None:
        """The source of its neighbours' features, if those are stored."""
        return self.encoder if self.spec.reads_features and not self.fine_tunes else None

    @property
    def neighbourhood(self) -> Neighbourhood | None:
        return self.spec.neighbourhood(self.context)

    @property
    def reach(self) -> int:
        return self.neighbourhood.reach if self.neighbourhood else 0

    def with_finer_features(self) -> ModelConfig:
        """With a source of finer features, if its method reads them and its encoder has them."""
        if self.frozen_encoder and self.neighbourhood and self.neighbourhood.fine_places:
            return replace(self, encoder=self.frozen_encoder.with_finer_features())
        return self

    def inputs(self) -> Inputs:
        views, source = views_of(self.spec, self.network), self.encoder
        if not (self.spec.context and (neighbourhood := self.neighbourhood)):
            return Inputs(views)
        nodes: Features | View | Memory = Memory()
        if not self.spec.has_memory:
            assert source
            nodes = (
                View(source.size)
                if self.fine_tunes
                else Features(source.key, source.width, source.fine_width)
            )
        return Inputs(views, Context(self.spec.context.neighbours, neighbourhood, nodes))

    def build(self, pretrained: bool = True) -> Segmenter:
        """Build the model. Without `pretrained`, no file of weights is read."""
        source, weights = self.encoder, self.pretrained_weights
        runs_encoder = self.spec.architecture.accepts("encoder") or self.fine_tunes
        with weights.checked() if weights and pretrained else nullcontext() as file:
            return Segmenter(
                self.spec,
                self.classes,
                Scale(self.network.size, self.network.thinning),
                self.context,
                source.patch_width if source else 0,
                pretrained_weights=file,
                encoder=source.build(pretrained) if source and runs_encoder else None,
                fine_tune=self.fine_tunes,
                fine_width=source.fine_width if source else 0,
            )

    def for_probing(self) -> ModelConfig:
        """The same network, small enough for one pass on a CPU."""
        network = self.network.model_copy(update={"size": min(self.network.size, MAX_PROBED_SIZE)})
        return replace(self, network=network, encoding=None)

    def example_batch(self, size: int) -> dict[str, Tensor]:
        """Noise of the right shapes, always the same, with some glass and some ignored pixels."""
        generator = torch.Generator().manual_seed(0)

        def images(side: int, *leading: int) -> Tensor:
            return torch.randint(256, (size, *leading, side, side, 3), generator=generator).byte()

        batch = {name: images(v.size) for name, v in views_of(self.spec, self.network).items()}
        batch["image"][1::2, : self.network.size // 2] = 255
        batch["mask"] = (255 - batch["image"][..., 0]) % self.classes
        batch["mask"][:, -1] = IGNORED
        if neighbourhood := self.neighbourhood:
            places, source = len(neighbourhood.offsets), self.encoder
            # A memory's width is known only to the built model, which takes one channel for all.
            width = source.patch_width if source and self.spec.reads_features else 1
            batch["present"] = torch.arange(places).repeat(size, 1) % 5 != 4
            batch["neighbours"] = (
                images(source.size, places)
                if source and self.fine_tunes
                else torch.rand(size, places, width, generator=generator)
            )
            if neighbourhood.directed:
                batch["offsets"] = torch.tensor(neighbourhood.offsets).float().repeat(size, 1, 1)
            if source and source.fine_width:
                cells = neighbourhood.fine_places, FINE_CELLS, FINE_CELLS, source.fine_width
                batch["fine"] = torch.rand(size, *cells, generator=generator)
        return batch

    def describe_context(self) -> str | None:
        features = ""
        if self.spec.has_memory:
            features = (
                "a memory of the backbone's own embeddings (refilled at each checkpoint, and for "
                "each slide that was scored)"
            )
        elif source := self.encoder:
            features = f"{'fine-tuned' if self.fine_tunes else 'frozen'} {source.label} features"
            if self.neighbourhood and self.neighbourhood.fine_places:
                features += f" ({'with' if source.fine_width else 'without'} finer ones)"
        return self.spec.context.describe(self.context, features) if self.spec.context else None


def views_of(spec: ModelSpec, network: NetworkOptions) -> dict[str, View]:
    return {name: View(network.size * side, zoom) for name, (side, zoom) in spec.views().items()}

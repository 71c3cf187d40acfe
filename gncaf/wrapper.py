"""One wrapper that gives any segmenter the context of neighbouring patches."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from gncaf.aggregators import GraphOptions
from gncaf.fusion import Fusion, FusionFactory, append_context, build_fusion


@dataclass(frozen=True)
class Bottleneck:
    """Where a segmenter takes in context: a submodule, and the form of its output."""

    path: str
    layout: Literal["channels_first", "channels_last", "tokens"] = "channels_first"
    index: int | None = None
    """Which item to fuse, if the submodule returns a list or tuple."""
    own_attention: bool = False
    """The submodule is a transformer: context enters it as one more token; no layer is added."""

    def __post_init__(self) -> None:
        if self.own_attention and (self.layout != "tokens" or self.index is not None):
            raise ValueError("own_attention needs a submodule that maps tokens to tokens.")

    def tokens(self, output: Any) -> Tensor:
        """The submodule's output as (batch, tokens, width)."""
        features = output if self.index is None else output[self.index]
        dimensions = 3 if self.layout == "tokens" else 4
        if not isinstance(features, Tensor) or features.ndim != dimensions:
            found = tuple(features.shape) if isinstance(features, Tensor) else type(features)
            raise ValueError(
                f"The bottleneck {self.path!r} gives {found}, which is not the layout "
                f"{self.layout!r}. Declare it with Bottleneck(path, layout=..., index=...)."
            )
        if self.layout == "channels_first":
            features = features.movedim(1, -1)
        return features.flatten(1, -2)

    def measure(self, backbone: nn.Module, example: tuple[Tensor, ...]) -> torch.Size:
        """The shape of its tokens, from one pass over `example` that leaves no trace."""
        outputs: list[Any] = []
        host = backbone.get_submodule(self.path)
        modes = {module: module.training for module in backbone.modules()}
        with host.register_forward_hook(lambda _, __, out: outputs.append(out)), torch.no_grad():
            backbone.eval()(*example)
        for module, training in modes.items():
            module.training = training
        if len(outputs) != 1:
            raise ValueError(
                f"The bottleneck {self.path!r} ran {len(outputs)} times in one forward "
                "pass. Name a submodule that runs exactly once."
            )
        return self.tokens(outputs[0]).shape

    def replace(self, output: Any, tokens: Tensor) -> Any:
        """The inverse of `tokens`: `output` in its own form, holding the given values."""
        features = output if self.index is None else output[self.index]
        if self.layout == "channels_first":
            tokens = tokens.transpose(1, 2)
        features = tokens.reshape(features.shape).to(features.dtype)
        if self.index is None:
            return features
        items = list(output)
        items[self.index] = features
        return type(output)(items)


class GNCAF(nn.Module):
    """`backbone`, with a graph network's summary of the neighbourhood fused into its bottleneck.

    `example` holds one batch of the backbone's inputs; it is run once to measure the bottleneck.
    `fusion` and `graph.aggregation` each take a name, or a module class of your own.
    """

    def __init__(
        self,
        backbone: nn.Module,
        bottleneck: Bottleneck | str,
        example: tuple[Tensor, ...],
        feature_width: int,
        graph: GraphOptions | None = None,
        fusion: Fusion | FusionFactory = "attention",
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.bottleneck = Bottleneck(bottleneck) if isinstance(bottleneck, str) else bottleneck
        host = backbone.get_submodule(self.bottleneck.path)
        _, tokens, width = self.bottleneck.measure(backbone, example)
        self.graph = graph or GraphOptions()
        self.aggregator = self.graph.build(feature_width, width)
        self._context: Tensor | None = None
        if self.bottleneck.own_attention and fusion == "attention":
            host.register_forward_pre_hook(self._append_context)
            host.register_forward_hook(self._drop_context)
            return
        self.fusion = build_fusion(fusion, tokens, width)
        if self.bottleneck.own_attention:
            host.register_forward_pre_hook(self._fuse_input)
        else:
            host.register_forward_hook(self._fuse)

    def forward(self, *inputs: Tensor, neighbours: Tensor, present: Tensor) -> Any:
        """The backbone's output, given the features within `graph.reach` hops, and which exist."""
        self._context = self.aggregator(neighbours, present)
        output = self.backbone(*inputs)
        self._context = None
        return output

    def _current_context(self) -> Tensor:
        if self._context is None:
            raise RuntimeError("This backbone is wrapped in GNCAF: call the wrapper.")
        return self._context

    def _fuse(self, _: nn.Module, __: Any, output: Any) -> Any:
        fused = self.fusion(self.bottleneck.tokens(output), self._current_context())
        return self.bottleneck.replace(output, fused)

    def _fuse_input(self, host: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._fuse(host, None, inputs[0]), *inputs[1:]

    def _append_context(self, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return append_context(inputs[0], self._current_context()), *inputs[1:]

    def _drop_context(self, _: nn.Module, __: Any, tokens: Tensor) -> Tensor:
        return tokens[:, :-1]

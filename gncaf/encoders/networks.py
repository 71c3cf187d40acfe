"""The three families of encoder network, behind one interface."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from gncaf.weights import State, under, without


class Network(nn.Module):
    """Maps normalised images to (batch, width) features."""

    def token_map(self, images: Tensor) -> Tensor:
        """The last layer's patch tokens, as (batch, channels, rows, columns)."""
        raise NotImplementedError

    def with_earlier_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and from the same pass the map of the last stage or block but one."""
        raise NotImplementedError

    def load_published(self, state: State) -> None:
        """Load the publisher's checkpoint strictly, apart from heads that features do not use."""
        raise NotImplementedError


class TimmNetwork(Network):
    def __init__(self, architecture: str, **options: Any) -> None:
        import timm

        super().__init__()
        options["num_classes"] = 0
        self.model: Any = timm.create_model(architecture, **options)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    def token_map(self, images: Tensor) -> Tensor:
        return self.model.forward_intermediates(
            images, indices=1, norm=True, intermediates_only=True
        )[0]

    def with_earlier_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        last, (earlier, _) = self.model.forward_intermediates(images, indices=2)
        return self._pooled(last), earlier

    def _pooled(self, last: Tensor) -> Tensor:
        return self.model.forward_head(last)

    def load_published(self, state: State) -> None:
        heads = self.model.pretrained_cfg.get("classifier") or ()
        self.model.load_state_dict(without(state, *[heads] if isinstance(heads, str) else heads))


def uni2_network() -> Network:
    from timm.layers import SwiGLUPacked

    return TimmNetwork(
        "vit_giant_patch14_224",
        depth=24,
        num_heads=24,
        embed_dim=1536,
        mlp_ratio=5.33334,
        init_values=1e-5,
        no_embed_class=True,
        reg_tokens=8,
        mlp_layer=SwiGLUPacked,
        act_layer=nn.SiLU,
        dynamic_img_size=True,
    )


class ConchNetwork(TimmNetwork):
    """CONCH's image tower up to its pooled feature, before the projection that text shares."""

    def __init__(self) -> None:
        super().__init__("vit_base_patch16_224", img_size=448, dynamic_img_size=True)
        # The names are those of the checkpoint.
        self.pool = nn.ModuleDict(
            {
                "attn": nn.MultiheadAttention(512, 8, kdim=768, vdim=768, batch_first=True),
                "ln_q": nn.LayerNorm(512),
                "ln_k": nn.LayerNorm(768),
            }
        )
        self.pool.register_parameter("query", nn.Parameter(torch.randn(1, 512)))
        self.norm = nn.LayerNorm(512)

    def forward(self, images: Tensor) -> Tensor:
        return self._pooled(self.model.forward_features(images))

    def _pooled(self, last: Tensor) -> Tensor:
        keys = self.pool["ln_k"](last)
        query = self.pool["ln_q"](self.pool.query).expand(len(keys), 1, -1)
        return self.norm(self.pool["attn"](query, keys, keys, need_weights=False)[0][:, 0])

    def load_published(self, state: State) -> None:
        from timm.layers import resample_abs_pos_embed

        state = {name.removeprefix("module."): value for name, value in state.items()}
        trunk = under(state, "visual.trunk")
        grid = list(self.model.patch_embed.grid_size)
        trunk["pos_embed"] = resample_abs_pos_embed(
            trunk["pos_embed"], grid, interpolation="bilinear", antialias=False
        )
        self.model.load_state_dict(trunk)
        self.pool.load_state_dict(under(state, "visual.attn_pool_contrast"))
        self.norm.load_state_dict(under(state, "visual.ln_contrast"))


class TransformersNetwork(Network):
    """A vision model of the transformers library. The feature is its class token, or the mean of
    its last map if it has no tokens. No code from the hub is run."""

    def __init__(self, config: dict[str, Any]) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        self.model: Any = AutoModel.from_config(
            AutoConfig.for_model(**config), trust_remote_code=False, dtype=torch.float32
        )

    def forward(self, images: Tensor) -> Tensor:
        return self._pooled(self.model(pixel_values=images).last_hidden_state)

    def token_map(self, images: Tensor) -> Tensor:
        return self._as_map(self.model(pixel_values=images).last_hidden_state)

    def with_earlier_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixel_values=images, output_hidden_states=True)
        return self._pooled(output.last_hidden_state), self._as_map(output.hidden_states[-2])

    def _pooled(self, last: Tensor) -> Tensor:
        return last[:, 0] if last.ndim == 3 else last.mean((2, 3))

    def _as_map(self, states: Tensor) -> Tensor:
        if states.ndim == 4:
            return states
        side = math.isqrt(states.shape[1])
        return states[:, -(side**2) :].mT.unflatten(2, (side, side))

    def load_published(self, state: State) -> None:
        # The library renames the tensors of older checkpoints, and is lenient about the rest.
        loaded, report = type(self.model).from_pretrained(
            None,
            config=self.model.config,
            state_dict=state,
            dtype=torch.float32,
            output_loading_info=True,
        )
        heads = ("pooler.", "classifier.")
        for kind in ("missing_keys", "unexpected_keys"):
            if names := sorted(name for name in report[kind] if not name.startswith(heads)):
                raise RuntimeError(f"{kind.replace('_', ' ')}: {names}")
        self.model.load_state_dict(loaded.state_dict())

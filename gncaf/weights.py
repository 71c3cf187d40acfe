"""Finding and reading pretrained weights. Failure is an error, never a random start."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

State = dict[str, Tensor]


class WeightsError(Exception):
    """Weights cannot be had, or are not those of the network."""


@dataclass(frozen=True)
class HubWeights:
    """One file of a Hugging Face repository."""

    repository: str
    filename: str = "model.safetensors"
    gated: bool = False

    def cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.repository, self.filename)
        return Path(found) if isinstance(found, str) else None

    def fetch(self) -> Path:
        """The file, from the local cache if it is there, so that no network is needed twice."""
        from huggingface_hub import hf_hub_download

        try:
            return self.cached() or Path(hf_hub_download(self.repository, self.filename))
        except Exception as error:  # The hub's HTTP library, and so its errors, vary by release.
            page = f"https://huggingface.co/{self.repository}"
            access = f"Request access at {page}, then run `hf auth login`." if self.gated else ""
            raise WeightsError(
                f"{self.filename} could not be downloaded from {page} "
                f"({type(error).__name__}). {access}".strip()
            ) from error


def load_weights(path: Path, apply: Callable[[State], object]) -> None:
    """Read a safetensors file, or the tensors alone of a PyTorch file, and hand it to `apply`."""
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, LookupError, RuntimeError, SafetensorError, pickle.PickleError) as e:
        raise WeightsError(f"{path} is not a file of plain tensors ({type(e).__name__}).") from e
    try:
        apply(state)
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        cause = " ".join(str(error).split())[:240]
        raise WeightsError(f"{path} holds the weights of another network: {cause}") from error

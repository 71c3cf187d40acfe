"""Finding and reading pretrained weights. A failure never falls back to random weights."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

State = dict[str, Tensor]


class WeightsError(Exception):
    """Weights could not be downloaded or read, or do not fit the network."""


@dataclass(frozen=True)
class HubWeights:
    """The first of `filenames` that a Hugging Face repository, or a folder like one, holds."""

    repository: str
    filenames: tuple[str, ...] = ("model.safetensors",)
    gated: bool = False
    revision: str | None = None
    """A commit, tag or branch. Without one: the copy in the cache, or else the latest."""

    def cached(self) -> Path | None:
        from huggingface_hub import constants, try_to_load_from_cache

        # The hub ignores an id's case, and its cache does not. TRIDENT asks for MahmoodLab/uni.
        folders = Path(constants.HF_HUB_CACHE).glob("models--*")
        ids = sorted(each.name.removeprefix("models--").replace("--", "/") for each in folders)
        spellings = [each for each in ids if each.lower() == self.repository.lower()]
        for name in self.filenames:
            if (file := Path(self.repository) / name).is_file():
                return file
            for spelling in spellings:
                found = try_to_load_from_cache(spelling, name, revision=self.revision)
                if isinstance(found, str):
                    return Path(found)
        return None

    def fetch(self) -> Path:
        """The file, from the local cache if it is there, so that no network is needed twice."""
        from huggingface_hub import hf_hub_download

        if found := self.cached():
            return found
        if Path(self.repository).is_dir():
            raise WeightsError(f"{self.repository} holds no {' or '.join(self.filenames)}.")
        for name in self.filenames:
            try:
                return Path(hf_hub_download(self.repository, name, revision=self.revision))
            except Exception as error:  # The hub's HTTP library and errors vary by release.
                cause = f"{type(error).__name__}: {shorten(str(error), 120)}"
        page = f"https://huggingface.co/{self.repository}"
        access = f" Request access at {page}, then run `hf auth login`." if self.gated else ""
        raise WeightsError(
            f"{self.filenames[0]} could not be downloaded from {page} ({cause}).{access}"
        )


def commit_of(file: Path) -> str | None:
    """The commit that a file of the hub's cache was downloaded from."""
    return next((each.name for each in file.parents if each.parent.name == "snapshots"), None)


def under(state: State, module: str) -> State:
    """The tensors of one submodule, named from there."""
    prefix = f"{module}."
    return {k.removeprefix(prefix): value for k, value in state.items() if k.startswith(prefix)}


def without(state: State, *modules: str) -> State:
    prefixes = tuple(f"{module}." for module in modules)
    return {name: value for name, value in state.items() if not name.startswith(prefixes)}


def load_weights(path: Path, apply: Callable[[State], object]) -> None:
    """Read a safetensors file, or the tensors alone of a PyTorch file, and hand it to `apply`."""
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, LookupError, RuntimeError, SafetensorError, pickle.PickleError) as e:
        raise WeightsError(f"{path} is not a file of plain tensors ({type(e).__name__}).") from e
    try:
        apply(state.get("state_dict", state))
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        cause = " ".join(str(error).split())[:240]
        raise WeightsError(f"{path} holds the weights of another network: {cause}") from error

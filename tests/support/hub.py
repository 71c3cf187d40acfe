"""Pretrained weights for tests, which skip where the hub cannot be reached."""

import pytest

from gncaf.weights import WeightsError


def fetched(weights):
    try:
        return weights.fetch()
    except WeightsError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")

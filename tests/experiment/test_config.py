"""A run's key: what changes it, and what must not."""

from types import SimpleNamespace

import pytest
from pydantic import create_model

from baselines.registry import find_model
from benchmark.experiment.config import RunConfig
from benchmark.training import settings
from benchmark.training.model_config import Identity, ModelConfig
from benchmark.training.settings import Settings


def key(model="unet", scale="paper", seed=0, cohort="slides", revision="outputs", **changes):
    spec = find_model(model)
    network, recipe, encoding, context = Settings.of(spec, scale, changes)
    encoder = encoding and SimpleNamespace(key=encoding.encoder)
    config = ModelConfig(spec, 4, network, encoding, context, encoder, None, Identity(revision))
    return RunConfig(SimpleNamespace(key=cohort), config, recipe, seed, scale).key


def test_keys_are_pinned():
    """If one moves, every user's finished runs are trained again."""
    assert [key(), key(scale="demo"), key("transunet+gncaf", "demo", 2, hops=2)] == [
        "ee16da7359b98e32fd79",
        "7d529a2f76cf42439bcf",
        "9a9b1acc7a3099722c22",
    ]


@pytest.mark.parametrize("scale", ["paper", "demo"])
@pytest.mark.parametrize("group", ["Recipe", "NetworkOptions"])
def test_a_new_setting_changes_a_key_only_away_from_its_default(group, scale, monkeypatch):
    before = key("unet+gncaf", scale)
    grown = create_model(group, __base__=getattr(settings, group), novelty=(float, 0.5))
    monkeypatch.setattr(settings, group, grown)
    assert key("unet+gncaf", scale) == key("unet+gncaf", scale, novelty="0.50") == before
    assert key("unet+gncaf", scale, novelty=1) != before


def test_a_key_changes_with_what_the_model_reads_and_nothing_else():
    assert key() == key(hops=5, encoder="conch", steps="50000", learning_rate="0.00005")
    others = [
        *(key(), key(steps=7), key(seed=1), key(cohort="more"), key(revision="edited")),
        *(key(scale="demo"), key("unet+gncaf"), key("unet+gncaf-self")),
        *(key("unet+gncaf", hops=5), key("unet+gncaf", encoder="conch")),
    ]
    assert len(set(others)) == len(others)


def test_every_name_of_an_encoder_is_one_encoder():
    names = "uni", "UNI", "MahmoodLab/UNI", "hf-hub:MahmoodLab/uni"
    assert {key("unet+gncaf", encoder=name) for name in names} == {key("unet+gncaf")}

import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from support.files import write
from support.hub import fetched
from torch.nn import functional

from benchmark.training.sources import Sources
from gncaf.encoders import ENCODERS, find_encoder
from gncaf.weights import HubWeights, WeightsError


def pixels(side):
    return torch.randint(256, (1, side, side, 3), dtype=torch.uint8)


def normalised(image, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return ((image / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("uni", 303_350_784),
        ("uni2-h", 681_394_176),
        ("resnet18", 11_176_512),
        ("phikon-v2", 303_351_808),
    ],
)
def test_architectures_have_their_published_size(name, count):
    assert ENCODERS[name].parameter_count() == count


@pytest.mark.parametrize("name", ENCODERS)
def test_the_declared_width_is_the_networks(name):
    assert replace(ENCODERS[name], known_width=None).width == ENCODERS[name].width


@pytest.mark.parametrize("name", ["resnet18", "hf-hub:timm/resnet34.tv_in1k", "resnet34.tv_in1k"])
def test_real_timm_weights_give_timms_features(name):
    for file in ("config.json", "model.safetensors"):
        fetched(HubWeights(f"timm/{name.split('/')[-1]}" + ".a1_in1k" * ("." not in name), (file,)))
    image, encoder = pixels(224), find_encoder(name)
    reference = timm.create_model(
        f"hf-hub:{encoder.weights.repository}", pretrained=True, num_classes=0
    ).eval()
    torch.testing.assert_close(
        encoder.load()(image), reference(normalised(image)), atol=1e-4, rtol=1e-4
    )
    assert (encoder.width, encoder.size) == (512, 224)


def test_a_real_transformers_model_gives_its_class_token():
    from transformers import AutoModel

    fetched(HubWeights("facebook/dinov2-small"))
    image, encoder = pixels(224), find_encoder("facebook/dinov2-small")
    reference = AutoModel.from_pretrained("facebook/dinov2-small")(
        normalised(image)
    ).last_hidden_state
    loaded = encoder.load()
    torch.testing.assert_close(loaded(image), reference[:, 0], atol=1e-3, rtol=1e-3)
    assert loaded.token_map(image).shape == (1, 384, 16, 16)
    assert (encoder.width, encoder.pretrained_on_tcga) == (384, None)
    with pytest.raises(WeightsError, match="missing keys"):
        encoder.load(fetched(ENCODERS["resnet18"].weights))


def test_uni_loads_a_local_file_of_its_architecture(tmp_path):
    source = timm.create_model("vit_large_patch16_224", init_values=1e-5, num_classes=0).eval()
    torch.save(source.state_dict(), file := tmp_path / "pytorch_model.bin")
    image, encoder = pixels(224), ENCODERS["uni"].load(file)
    file.unlink()
    with torch.no_grad():
        torch.testing.assert_close(encoder(image), source(normalised(image)), atol=1e-4, rtol=1e-4)
    assert encoder.token_map(image).shape == (1, 1024, 14, 14)


def test_conch_pools_its_trunk_by_attention_and_ignores_its_text_half(tmp_path):
    trunk = timm.create_model("vit_base_patch16_224", img_size=448, num_classes=0).eval()
    shapes = {"query": (1, 512), "attn.q_proj_weight": (512, 512), "attn.k_proj_weight": (512, 768)}
    shapes |= {
        "attn.v_proj_weight": (512, 768),
        "attn.in_proj_bias": (1536,),
        "attn.out_proj.weight": (512, 512),
        "attn.out_proj.bias": (512,),
    }
    pool = {name: torch.randn(shape) * 0.05 for name, shape in shapes.items()}
    state = {f"trunk.{k}": v for k, v in trunk.state_dict().items()} | {
        f"attn_pool_contrast.{k}": v for k, v in pool.items()
    }
    for name, width in (
        ("attn_pool_contrast.ln_q", 512),
        ("attn_pool_contrast.ln_k", 768),
        ("ln_contrast", 512),
    ):
        state |= {f"{name}.weight": torch.ones(width), f"{name}.bias": torch.zeros(width)}
    torch.save(
        {f"visual.{k}": v for k, v in state.items()} | {"text.cls_emb": torch.ones(3)},
        tmp_path / "conch.bin",
    )

    image = pixels(448)
    with torch.no_grad():
        clip = normalised(
            image, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
        )
        tokens = functional.layer_norm(trunk.forward_features(clip)[0], [768])
    sources = functional.layer_norm(pool["query"], [512]), tokens, tokens
    heads = [
        functional.linear(x, pool[f"attn.{name}_proj_weight"], bias).view(-1, 8, 64).transpose(0, 1)
        for x, name, bias in zip(sources, "qkv", pool["attn.in_proj_bias"].chunk(3), strict=True)
    ]
    read = functional.scaled_dot_product_attention(*heads).reshape(1, 512)
    expected = functional.layer_norm(
        functional.linear(read, pool["attn.out_proj.weight"], pool["attn.out_proj.bias"]), [512]
    )
    torch.testing.assert_close(
        ENCODERS["conch"].load(tmp_path / "conch.bin")(image), expected, atol=1e-3, rtol=1e-3
    )


def test_a_folder_brings_its_own_size_and_normalisation(tmp_path):
    source = timm.create_model("test_resnet", num_classes=0).eval()
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    published = {"input_size": [3, 96, 96], "mean": [0.7, 0.5, 0.7], "std": [0.2, 0.3, 0.1]}
    (tmp_path / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": published})
    )
    encoder, image = find_encoder(str(tmp_path)), pixels(96)
    assert encoder.size == 96
    torch.testing.assert_close(
        encoder.load()(image),
        source(normalised(image, published["mean"], published["std"])),
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_pinned_commit_is_found_in_the_cache_in_any_spelling_and_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    uni, folder = ENCODERS["uni"].weights, tmp_path / "models--MahmoodLab--uni"
    write(folder / "refs/main", later := "f" * 40)
    latest = write(folder / f"snapshots/{later}/pytorch_model.bin", "later")
    assert uni.cached() is None and replace(uni, revision=None).cached() == latest
    pinned = write(folder / f"snapshots/{uni.revision}/pytorch_model.bin", "pinned")
    assert uni.fetch() == pinned
    source = Sources({}).pretrained("uni", uni).record.source
    assert source == f"MahmoodLab/UNI/pytorch_model.bin@{uni.revision}"


def test_chunks_give_the_same_features_and_gradients_and_keep_no_activations(monkeypatch):
    monkeypatch.setattr("gncaf.encoders.encoder.CHUNK", 2)
    encoder = ENCODERS["resnet18"].build(32).requires_grad_()
    images, found, kept = torch.cat([pixels(32) for _ in range(5)]), [], []
    for run in (encoder, encoder.in_chunks):
        kept.append(sizes := [])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each, sizes=sizes: sizes.append(each.nbytes) or each, lambda each: each
        ):
            features = run(images)
        found.append([features, *torch.autograd.grad(features.sum(), list(encoder.parameters()))])
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)
    assert sum(kept[1]) <= images.nbytes < sum(kept[0])


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_wrong_files_are_refused_and_no_code_in_them_runs(tmp_path):
    save_file(timm.create_model("resnet18").state_dict(), other := tmp_path / "other.safetensors")
    with pytest.raises(WeightsError, match="another network"):
        ENCODERS["resnet34"].load(other)
    (tmp_path / "bad.bin").write_bytes(pickle.dumps(Payload(tmp_path / "ran"), protocol=2))
    with pytest.raises(WeightsError, match="plain tensors"):
        ENCODERS["resnet18"].load(tmp_path / "bad.bin")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(WeightsError, match="Choose from uni"):
        find_encoder("unii")


@pytest.mark.parametrize(("name", "width"), [("uni", 1024), ("conch", 768), ("phikon-v2", 1024)])
def test_the_width_of_finer_features(name, width):
    assert ENCODERS[name].fine_width == width


def test_finer_features_are_the_quarters_of_the_stage_before_the_last():
    encoder, image, maps = ENCODERS["resnet18"].build(64), pixels(64), []
    encoder.network.model.layer3.register_forward_hook(lambda _, __, out: maps.append(out))
    features, rows = encoder(image), encoder.with_finer_features(image)
    assert torch.equal(rows[:, :512], features)
    top_right = rows[:, 512:].unflatten(1, (2, 2, 256))[:, 0, 1]
    torch.testing.assert_close(top_right, maps[0][..., :2, 2:].mean((2, 3)))

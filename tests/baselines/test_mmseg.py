import pytest
from support.files import make_cohort, write

pytest.importorskip("mmseg", reason="needs the extra `mmseg`; `tox -e mmseg` runs this")

CONFIG = """
model = dict(
    type="EncoderDecoder",
    pretrained="open-mmlab://resnet18_v1c",
    data_preprocessor=dict(type="SegDataPreProcessor", mean=[120, 110, 100], std=[60, 60, 60]),
    backbone=dict(type="ResNet", depth=18, stem_channels=8, base_channels=8,
                  norm_cfg=dict(type="SyncBN")),
    decode_head=dict(type="FCNHead", in_channels=64, in_index=3, channels=8, num_classes=19),
)
"""


def test_registered_models_and_a_users_config_train_with_and_without_gncaf(
    cli, root, workspace, tmp_path
):
    config = write(tmp_path / "fcn.py", CONFIG)
    plugin = write(
        tmp_path / "plugin.py",
        f"from baselines import register_mmseg\nregister_mmseg('fcn', {str(config)!r})\n",
    )
    assert "names a checkpoint" in cli("list", "models", "--plugin", plugin, status=1).stderr

    write(plugin, plugin.read_text().replace("')\n", "', random_start=True)\n"))
    names = [
        name + suffix
        for name in ("segformer-b0", "upernet", "deeplabv3plus", "fcn")
        for suffix in ("", "+gncaf")
    ]
    command = (
        "run",
        "--data",
        make_cohort(root),
        "--scale",
        "demo",
        "--set",
        "steps=3",
        "--workdir",
        workspace.root,
    )
    command += "--plugin", plugin, "--models", ",".join(names), "--json"
    assert [each["model"] for each in cli(*command).json["scores"][::2]] == names

    write(config, CONFIG.replace("channels=8, num", "channels=16, num"))
    assert [run["finished"] for run in cli(*command, "--dry-run", "--no-timing").json["runs"]] == [
        True
    ] * 6 + [False] * 2

"""Tiny image models with random weights, in folders laid out as timm's and DINOv2's are."""

import json

import torch
from safetensors.torch import save_file


def write_model(folder, kind="resnet", seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    config, shapes = _resnet() if kind == "resnet" else _dinov2()
    generator = torch.Generator().manual_seed(seed)

    def drawn(name, shape):
        values = torch.randn(shape, generator=generator)
        if len(shape) > 1:
            return values * values[0].numel() ** -0.5
        return 0.1 * values + name.endswith(("weight", "running_var", "lambda1"))

    save_file({name: drawn(name, shape) for name, shape in shapes.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def _resnet(width=4):
    convolutions = {("conv1", "bn1"): (width, 3, 7, 7)}
    for block in (f"layer{stage}.0" for stage in range(1, 5)):
        convolutions |= {(f"{block}.conv{at}", f"{block}.bn{at}"): (width, width, 3, 3) for at in (1, 2)}
        convolutions[f"{block}.downsample.0", f"{block}.downsample.1"] = width, width, 1, 1
    shapes = {}
    for (convolution, norm), shape in convolutions.items():
        shapes[f"{convolution}.weight"] = shape
        shapes |= {f"{norm}.{part}": (width,) for part in ("weight", "bias", "running_mean", "running_var")}
    return {"architecture": "resnet18"}, shapes


def _dinov2(width=8, patch=4):
    block = "encoder.layer.0"
    linear = ["attention.output.dense", "mlp.fc1", "mlp.fc2"]
    linear += [f"attention.attention.{part}" for part in ("query", "key", "value")]
    layers = {f"{block}.{name}": (width, width) for name in linear}
    layers |= dict.fromkeys([f"{block}.norm1", f"{block}.norm2", "layernorm"], (width,))
    layers["embeddings.patch_embeddings.projection"] = width, 3, patch, patch
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": (width,) for name in layers}
    shapes |= {f"{block}.layer_scale{at}.lambda1": (width,) for at in (1, 2)}
    shapes |= {"embeddings.cls_token": (1, 1, width), "embeddings.position_embeddings": (1, 10, width)}
    return {"model_type": "dinov2", "num_attention_heads": 2, "patch_size": patch}, shapes

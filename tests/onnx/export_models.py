#!/usr/bin/env python3
"""Downloads four published models and saves them as ONNX, with a batch of any size.

Needs torch, onnx, timm and transformers. Usage: export_models.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import huggingface_hub
import timm
import torch
import transformers


class Logits(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(name)

    def forward(self, pixels):
        return self.model(pixels).logits


def export(model, path):
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 3, 224, 224),),
        path,
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    minilm = huggingface_hub.hf_hub_download(
        "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    )
    shutil.copyfile(minilm, folder / "minilm.onnx")
    export(
        timm.create_model("resnet18.a1_in1k", pretrained=True), folder / "resnet18.onnx"
    )
    export(Logits("microsoft/resnet-50"), folder / "resnet50.onnx")
    export(Logits("google/vit-base-patch16-224"), folder / "vit.onnx")


if __name__ == "__main__":
    main()

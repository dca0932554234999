"""Each engine as its makers' guides set it up, without any of duelbench's code.

python recipes.py CHECKPOINT TEXTS FOLDER writes the graphs that ``runner`` opens.
"""

import os
import sys
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "USE_TF": "0"}

NAMES = ["input_ids", "attention_mask"]


def pytorch_model(checkpoint):
    """Return a model that gives a classifier's logits, or else a normalised mean embedding."""
    import torch
    import transformers

    saved_as = transformers.AutoConfig.from_pretrained(checkpoint).architectures[0]

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, saved_as).from_pretrained(checkpoint)

        def forward(self, input_ids, attention_mask):
            output = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
            if saved_as.endswith("Classification"):
                return output
            mask = attention_mask.unsqueeze(-1)
            return torch.nn.functional.normalize((output * mask).sum(1) / mask.sum(1))

    return Model().eval()


def make(checkpoint, texts, folder):
    import nncf
    import openvino as ov
    import torch
    import transformers
    from onnxruntime import quantization
    from onnxruntime.transformers.optimizer import optimize_model

    torch.set_grad_enabled(False)
    model = pytorch_model(checkpoint)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    rows = [{n: tokenizer([text], return_tensors="np")[n] for n in NAMES} for text in texts]
    example = tuple(tokenizer(texts[:2], padding=True, return_tensors="pt")[n] for n in NAMES)
    axes = dict.fromkeys(NAMES, {0: "batch", 1: "length"})  # noqa: RUF024
    os.chdir(folder)

    torch.onnx.export(
        model, example, "ort.onnx", input_names=NAMES, dynamic_shapes=axes, external_data=False
    )
    torch.onnx.export(
        model, example, "traced.onnx", input_names=NAMES, dynamic_axes=axes, opset_version=17,
        dynamo=False,
    )  # fmt: skip
    optimize_model("traced.onnx", "bert", opt_level=0).save_model_to_file("ort_fused.onnx")
    quantization.quant_pre_process("traced.onnx", "prepared.onnx", auto_merge=True)
    typed = {"DefaultTensorType": 1}
    for source, name in (("prepared", "ort_int8"), ("ort_fused", "ort_fused_int8")):
        quantization.quantize_dynamic(
            f"{source}.onnx", f"{name}.onnx", per_channel=True, extra_options=typed
        )

    class Rows(quantization.CalibrationDataReader):
        left = iter(rows)

        def get_next(self):
            return next(self.left, None)

    # With the default format, the session runs these products in floats, and far slower.
    quantization.quantize_static(
        "prepared.onnx", "ort_static.onnx", Rows(), op_types_to_quantize=["MatMul", "Gemm"],
        quant_format=quantization.QuantFormat.QOperator, per_channel=True,
        activation_type=quantization.QuantType.QUInt8, extra_options={"MatMulConstBOnly": True},
    )  # fmt: skip

    converted = ov.convert_model(model, example_input=dict(zip(NAMES, example, strict=True)))
    ov.save_model(converted, "ov.xml", compress_to_fp16=False)
    quantized = nncf.quantize(
        converted, nncf.Dataset(rows), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(rows)
    )
    ov.save_model(quantized, "ov_static.xml")


def runner(recipe, checkpoint, folder, shape, threads):
    """Return a function from a batch of arrays to the model's output."""
    if recipe.startswith("ort"):
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(folder / f"{recipe}.onnx", options)
        return lambda batch: session.run(None, batch)[0]
    if recipe.startswith("ov"):
        import openvino as ov

        model = ov.Core().read_model(folder / f"{recipe}.xml")
        model.reshape(dict.fromkeys(NAMES, shape))
        exact = {"INFERENCE_PRECISION_HINT": "f32"} if recipe == "ov" else {}
        compiled = ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY", **exact})
        return lambda batch: compiled(batch)[0]
    import torch
    from torch._inductor import config
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    torch.set_grad_enabled(False)
    model = pytorch_model(checkpoint)
    quantize_(model, Int8DynamicActivationInt8WeightConfig())
    config.freezing = True
    compiled = torch.compile(model, dynamic=False)
    return lambda batch: compiled(*map(torch.from_numpy, batch.values())).numpy()


if __name__ == "__main__":
    lines = Path(sys.argv[2]).read_text("utf-8").splitlines()
    make(sys.argv[1], [line.split("\t")[0] for line in lines], sys.argv[3])

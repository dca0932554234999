"""What each kind of parent in ``warm.py`` does before it forks. None may start a thread pool."""

import functools
import importlib
import os
import sys

_TINY_BERT = {"model_type": "bert", "vocab_size": 9, "hidden_size": 4, "num_attention_heads": 1}


def libraries(*names):
    from duelbench.protocol import telemetry

    os.environ.update(telemetry.switches())
    for name in names:
        importlib.import_module(name)


def transformers_on_pytorch():
    os.environ["USE_TF"] = "0"
    libraries("transformers.modeling_utils", "transformers.pipelines")


def makers():
    """For a process that answers rows with a pipeline or with sentence-transformers."""
    libraries("duelbench.worker.serving.session", "duelbench.worker.serving.makers")
    sys.modules["duelbench.worker.serving.makers"].quirks.import_without_torchao()
    libraries("transformers.pipelines", "sentence_transformers")


def preprocessors():
    """For a process that only turns rows into batches."""
    libraries("duelbench.worker.backends.hiding")
    sys.modules["duelbench.worker.backends.hiding"].import_transformers()
    libraries(
        "duelbench.worker.serving.session",
        "duelbench.worker.inputs.encoding",
        "duelbench.worker.serving.survey",
    )
    _import_auto_classes()


def exporter(module):
    libraries("duelbench.worker.process.helpers", module)
    sys.modules[module].import_ahead()
    from torch.onnx._constants import ONNX_DEFAULT_OPSET
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    # Each export would spend a second on the same table of operators.
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    ONNXRegistry.from_torchlib(opset_version=ONNX_DEFAULT_OPSET)


def backend(name, is_for_a_module, compiles):
    """By the requests that a worker's own parent gets, so that it imports just what that would."""
    from duelbench.core.abilities import declaration_of
    from duelbench.core.keys import Setup
    from duelbench.worker.serving.session import Session

    mode = declaration_of(Setup(backend=name)).modes[0]
    job = {"backend": name, "mode": mode, "scratch": ""}
    if is_for_a_module:
        Session().import_backend(**job, module="net:build")
    else:
        Session().import_model(**job, config=_TINY_BERT)
        importlib.import_module("duelbench.worker.inputs.encoding")
        _import_auto_classes()
    if compiles:
        _compile_once()


def _import_auto_classes():
    import transformers

    for name in ("AutoConfig", "AutoTokenizer", "AutoImageProcessor", "AutoFeatureExtractor"):
        getattr(transformers, name)


def _compile_once():
    """A process's first ``torch.compile`` spends seconds on setting Inductor up."""
    import torch

    with torch.no_grad():
        torch.compile(lambda tensor: tensor.sin() + 1)(torch.ones(2))
    torch.compiler.reset()

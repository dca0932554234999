"""A decoder as an ONNX graph with a KV cache, written by ONNX Runtime GenAI's builder."""

import copy
import importlib
import importlib.metadata
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from duelbench.catalog.decoders import BUILDERS
from duelbench.portable.ort_decoder import PAST
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.backends.pytorch import onnx_file, quirks
from duelbench.worker.backends.pytorch.backend import TorchBackend
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.graphs.files import DECODER_BUILDER, Description
from duelbench.worker.graphs.probe import Probe
from duelbench.worker.models import decoding
from duelbench.worker.models.versions import IS_TRANSFORMERS_4

_BUILDERS_MODULE = "onnxruntime_genai.models.builders"
#: Takes the place of the usual class for a model that rotates long sequences otherwise.
_BUILDER_FOR_LONG_ROPE = "Phi3MiniLongRoPEModel"
_BUILDER_OPTIONS = {
    "prune_lm_head": True,  # the head scores only a prompt's last token
    "shared_embeddings": False,  # so that the head can be quantised, and the embedding not
    "windowed_kv_cache": False,  # every layer's cache has a place for each token
}
#: How a config names a layer that attends to only the latest tokens.
_WITH_A_WINDOW = "sliding_attention"
#: The probe is so many random tokens, of which the last few are scored through the cache.
_PROBE_LENGTH = 11
_PROBE_STEPS = 3


def import_ahead() -> None:
    """Import what the export of any decoder needs, for a warm parent. Compute nothing."""
    quirks.import_without_torchao()
    importlib.import_module("transformers.modeling_utils")


def to_onnx(job: Job, folder: str, dtype: str, _is_traced: bool, _shape: str) -> None:
    """Write the graph, which takes any shape, with its probe and description."""
    if IS_TRANSFORMERS_4:
        raise Unavailable(
            "ONNX Runtime GenAI's builder needs transformers 5, and this Python has 4"
        )
    backend = TorchBackend(onnx_file.eager_job(job, dtype))
    try:
        backend.fetch()
        backend.load()
        inherited_facts = onnx_file.inherited_facts(backend)
        _probe_of(backend).write(Path(folder))
        _write_graph(backend.model, Path(folder))
    except NotImplementedError as error:
        raise Unsupported(
            f"ONNX Runtime GenAI's builder cannot write this model: {error}"
        ) from None
    except Exception as error:
        raise backend.explain(error)  # noqa: B904
    own_facts = {
        "onnx_exporter": DECODER_BUILDER,
        "version.onnxruntime_genai": importlib.metadata.version("onnxruntime-genai"),
    }
    Description(facts=inherited_facts | own_facts, notes=backend.notes).write(Path(folder))


def _probe_of(backend: TorchBackend) -> Probe:
    vocab_size = backend.checkpoint.architecture().vocab_size
    ids = np.random.default_rng(0).integers(0, vocab_size, (2, _PROBE_LENGTH))
    with torch.no_grad():
        logits = backend.model(torch.from_numpy(ids)).logits[:, -_PROBE_STEPS:]
    return Probe(feed={"input_ids": ids}, outputs={"logits": array_of(logits)})


def _write_graph(model: Any, folder: Path) -> None:
    """Have the builder write this very model, so that it is the one that PyTorch's cells run."""
    builders = importlib.import_module(_BUILDERS_MODULE)
    # It would stamp the graph with the commit of whichever repository it is installed in. The same
    # model has to give the same file, or a lossy run could not be exported later.
    builders.Model.get_genai_commit = lambda: None
    float32 = importlib.import_module("onnx_ir").DataType.FLOAT
    config = _config_for_the_builder(model)
    class_name = BUILDERS[config.model_type]
    if decoding.short_rope_limit(config):
        class_name = _BUILDER_FOR_LONG_ROPE
    with tempfile.TemporaryDirectory() as scratch:
        builder_class = getattr(builders, class_name)
        builder = builder_class(config, float32, float32, "cpu", scratch, dict(_BUILDER_OPTIONS))
        if builder.embed_attrs["scale"] != 1:  # Gemma's, which it has rounded to two decimals
            builder.embed_attrs["scale"] = math.sqrt(config.hidden_size)
        builder.load_weights = lambda _path: model
        builder.make_model("")
        for graph_input in builder.model.graph.inputs:
            if graph_input.name.startswith(PAST):  # whoever allocates the cache has to know this
                graph_input.shape[-1] = builder.head_size
        builder.save_model(str(folder))


def _config_for_the_builder(model: Any) -> Any:
    """Return the model's config in the form from which the builder makes the same model."""
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    # Gemma 2 caps its attention's scores, but transformers' default attention leaves that out.
    if config._attn_implementation != "eager" and hasattr(config, "attn_logit_softcapping"):
        config.attn_logit_softcapping = None
    if hasattr(config, "layer_norm_eps"):  # Phi's, in place of which it would take a default
        config.rms_norm_eps = config.layer_norm_eps
    # It would ignore the window of Mistral and Phi-3, unless each layer is said to have one.
    if getattr(config, "sliding_window", None) and not getattr(config, "layer_types", None):
        config.layer_types = [_WITH_A_WINDOW] * config.num_hidden_layers
    # Gemma 3 rotates otherwise in layers with a window. It knows only the older names for that.
    if _WITH_A_WINDOW in config.rope_parameters:
        config.rope_local_base_freq = config.rope_parameters[_WITH_A_WINDOW]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]
    return config

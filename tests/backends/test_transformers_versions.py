"""What one version of transformers has and the other lacks, and what must be the same in both."""

import json
import sys

import pytest
import warm
from probe import SMALL, TRANSFORMERS_4, job, ok, run

from duelbench.catalog.transformers4 import DROPPED_MODEL_TYPES
from duelbench.measure.checks.outputs import output_error

pytestmark = pytest.mark.slow
LIST_TYPES = (
    "import json, transformers; print(json.dumps(list(transformers.CONFIG_MAPPING.keys())))"
)
_SIZES = SMALL["llama"] | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ONLY_IN_5 = {
    "eurobert": _SIZES | {"model_type": "eurobert", "num_key_value_heads": 2, "mask_token_id": 3},
    "nomic_bert": _SIZES | {"model_type": "nomic_bert"},
}
_IMAGES = {"image_size": 16, "patch_size": 4}
#: transformers 5 gives their layers other names than checkpoints and TensorFlow have.
RENAMED_IN_5 = {
    "deit": {key: SMALL["llama"][key] for key in SMALL["llama"] if key != "vocab_size"} | _IMAGES,
    "swin": {"embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2} | _IMAGES,
}
NAMES_OF_WEIGHTS = """
import json, sys, transformers as t
from duelbench.worker.backends.pytorch.model import short_names
for model_type, sizes in json.loads(sys.argv[1]).items():
    config = t.AutoConfig.for_model(**sizes | {"model_type": model_type})
    print("names", sorted(short_names(t.AutoModel.from_config(config)).values()))
"""


def test_the_list_of_dropped_models_is_what_the_libraries_differ_by():
    older, newer = (
        set(json.loads(warm.with_transformers("-c", LIST_TYPES, python=python).splitlines()[-1]))
        for python in (TRANSFORMERS_4, sys.executable)
    )
    assert older - newer == DROPPED_MODEL_TYPES
    assert ONLY_IN_5.keys() <= newer - older


@pytest.mark.parametrize("name", ONLY_IN_5)
def test_a_recent_architecture_runs_in_pytorch_and_onnx_runtime(name):
    theirs = ok(run("torch", job(ONLY_IN_5[name], "eager")))
    ours = ok(run("ort", job(ONLY_IN_5[name], "graph")))
    assert output_error(ours["outputs"], theirs["outputs"]) < 1e-5


@pytest.mark.parametrize(
    ("framework", "model_type", "python", "cure"),
    [
        ("torch", "transfo-xl", sys.executable, "run `duelbench add-transformers4`"),
        ("torch", "eurobert", TRANSFORMERS_4, "-m pip install --upgrade transformers"),
        ("torch", "of_next_year", sys.executable, "-m pip install --upgrade transformers"),
        ("tf", "eurobert", TRANSFORMERS_4, "use framework=torch or ort"),
    ],
    ids=["dropped", "too recent for 4", "too recent for 5", "never in TensorFlow"],
)
def test_a_model_that_this_version_lacks_gets_its_cure(framework, model_type, python, cure):
    (answer,) = run(framework, job({"model_type": model_type}, "eager"), python)
    assert answer["status"] == "unsupported"
    assert f"has no {model_type} model" in answer["reason"] and cure in answer["reason"]


def test_random_weights_are_seeded_by_the_same_names_in_both():
    def names_in(python):
        script = "-c", NAMES_OF_WEIGHTS, json.dumps(RENAMED_IN_5)
        lines = warm.with_transformers(*script, python=python).splitlines()
        return [line for line in lines if line.startswith("names")]

    newer = names_in(sys.executable)
    assert len(newer) == len(RENAMED_IN_5) and newer == names_in(TRANSFORMERS_4)

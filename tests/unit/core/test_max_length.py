"""The longest input that a model's config allows."""

import pytest

from duelbench.core import max_length

LLAMA = {"model_type": "llama", "max_position_embeddings": 2048}


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}


@pytest.mark.parametrize(
    ("config", "longest"),
    [
        ({"model_type": "bert", "max_position_embeddings": 512}, 512),
        ({"model_type": "roberta", "max_position_embeddings": 514, "pad_token_id": 1}, 512),
        ({"model_type": "gpt2", "n_positions": 1024}, 1024),
        ({"model_type": "t5", "n_positions": 512}, None),
        ({"model_type": "xlnet"}, None),
        (LLAMA | {"rope_scaling": {"type": "linear", "factor": 4.0}}, 8192),
        (LLAMA | {"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, 4096),
        (LLAMA | {"rope_scaling": YARN}, 4096),
        (LLAMA | {"rope_parameters": {"full_attention": YARN, "sliding_attention": {}}}, 4096),
        (LLAMA | {"rope_scaling": YARN | {"rope_type": "llama3"}}, 2048),
        ({"model_type": "gemma3", "text_config": LLAMA}, 2048),
    ],
)
def test_the_longest_input(config, longest):
    assert max_length.longest(config) == longest

"""What only transformers 4 has. Its last release is frozen, so this can change only with 5."""

#: What pip installs for it.
REQUIREMENT = "transformers>=4.57.6,<5"
#: The subcommand that gives it an environment beside duelbench's own.
ADDING_COMMAND = "duelbench add-transformers4"
#: That environment is named as duelbench's own, with this after it.
ENVIRONMENT_SUFFIX = "-transformers4"

#: The values of a config's ``model_type`` that transformers 5 has dropped.
DROPPED_MODEL_TYPES = frozenset({
    "code_llama", "deta", "efficientformer", "ernie_m", "gptsan-japanese", "granitevision",
    "graphormer", "jukebox", "mctct", "mega", "nat", "nezha", "open-llama", "perception_encoder",
    "qdqbert", "realm", "retribert", "speech_to_text_2", "trajectory_transformer", "transfo-xl",
    "tvlt", "van", "vit_hybrid", "xlm-prophetnet",
})  # fmt: skip


def is_version_4(version: str) -> bool:
    """Return whether a version of transformers, such as 4.57.6, comes before 5."""
    return int(version.partition(".")[0]) < 5

"""Print a Hub checkpoint's config.json, for planning. It runs where the worker will."""

import os


def main(source: str, revision: str) -> None:
    """Print the config from the cache, or else from the Hub. ``revision`` may be empty."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    address = {"repo_id": source, "filename": "config.json", "revision": revision or None}
    cached = huggingface_hub.try_to_load_from_cache(**address)
    path = cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(**address)
    with open(path, encoding="utf-8") as file:
        print(file.read())

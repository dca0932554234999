"""Print a JSON file of a Hub checkpoint, for planning. It runs where the worker will."""

import os


def main(source: str, revision: str, name: str) -> None:
    """Print that file from the cache, or else from the Hub. ``revision`` may be empty."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    address = {"repo_id": source, "filename": name, "revision": revision or None}
    cached = huggingface_hub.try_to_load_from_cache(**address)
    path = cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(**address)
    with open(path, encoding="utf-8") as file:
        print(file.read())

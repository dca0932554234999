"""Print a Hub checkpoint's config.json, for planning. It runs where the worker will."""

import os


def main(source: str, revision: str) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    where = {"repo_id": source, "filename": "config.json", "revision": revision or None}
    cached = huggingface_hub.try_to_load_from_cache(**where)
    path = cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(**where)
    with open(path, encoding="utf-8") as file:
        print(file.read())

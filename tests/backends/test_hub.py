"""Each way in which a checkpoint cannot be had gets its own cause. The Hub here is on loopback."""

import hashlib
import http.server
import json
import shutil
import threading

import pytest
import tiny_heads
import warm
from probe import SMALL, job, lazily, ok, run

SAVE = """
import json, sys
import torch, transformers as t
model = t.AutoModel.from_config(t.AutoConfig.for_model(**json.loads(sys.argv[2])))
model.save_pretrained(f"{sys.argv[1]}/whole")
model.save_pretrained(f"{sys.argv[1]}/shards", max_shard_size="20KB")
model.config.save_pretrained(f"{sys.argv[1]}/pickled")
torch.save(model.state_dict(), f"{sys.argv[1]}/pickled/pytorch_model.bin")
"""
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"
FOLDERS = {
    "pointer": "a Git LFS pointer, not the file itself; run `git lfs install` and `git lfs pull`",
    "cut": "model.safetensors of {} is cut off or damaged",
    "cut-pickle": "pytorch_model.bin of {} is cut off or damaged",
    "cut-index": "model.safetensors.index.json of {} is cut off or damaged",
    "lost-shard": "lacks model-00001",
    "adapter": "holds a PEFT adapter",
    "gguf": "holds GGUF weights",
    "gguf-with-config": "holds GGUF weights",
    "no-config": "has no config.json",
    "no-type": "has no model_type",
}
REPOS = {
    "gated": "it is gated; accept its terms",
    "gated-weights": "it is gated; accept its terms",
    "limited": "rate limit is reached",
    "limited-weights": "rate limit is reached",
    "nowhere": "check its name and, if it is private, HF_TOKEN",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repos")
    warm.with_transformers("-c", SAVE, folder, json.dumps(SMALL["bert"]))

    def variant(name, of, file, change):
        (path,) = shutil.copytree(folder / of, folder / name).glob(file)
        path.write_bytes(change(path.read_bytes())) if change else path.unlink()

    variant("pointer", "whole", "*.safetensors", lambda data: POINTER.encode())
    variant("cut", "whole", "*.safetensors", lambda data: data[:-100])
    variant("cut-pickle", "pickled", "*.bin", lambda data: data[:-100])
    variant("cut-index", "shards", "*.index.json", lambda data: data[:100])
    variant("lost-shard", "shards", "model-00001-*", None)
    variant("no-config", "whole", "config.json", None)
    variant("no-type", "whole", "config.json", lambda data: b"{}")
    variant("gguf-with-config", "whole", "*.safetensors", None)
    for file in ("adapter/adapter_config.json", "gguf/q4.gguf", "gguf-with-config/q4.gguf"):
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text("{}")
    return folder


@pytest.fixture(scope="module")
def hub(folder):
    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.server.seen.append(f"{self.command} {self.path}")
            path = self.path.partition("?")[0]
            repo, *rest = path.partition("/org/")[2].split("/")
            is_weights = repo.endswith("-weights") and rest[-1] != "config.json"
            home = folder / (
                "whole" if repo.endswith("-weights") else repo.removeprefix("mirrored-")
            )
            if repo == "gated" or (repo == "gated-weights" and is_weights):
                self.send(401, {"X-Error-Code": "GatedRepo"})
            elif repo == "limited" or is_weights:
                self.send(429, {"Retry-After": "0"})
            elif not home.is_dir():
                self.send(401, {"X-Error-Code": "RepoNotFound"})
            elif path.startswith("/api/"):
                files = [
                    {"type": "file", "path": p.name, "size": 1, "oid": "0"} for p in home.iterdir()
                ]
                self.send(200, {}, json.dumps(files).encode())
            elif (file := home / rest[-1]).exists():
                self.send(
                    200, {"ETag": hashlib.sha1(file.read_bytes()).hexdigest()}, file.read_bytes()
                )
            else:
                self.send(404, {} if "mirrored" in repo else {"X-Error-Code": "EntryNotFound"})

        def send(self, status, headers, body=b""):
            self.send_response(status)
            for header in {
                "X-Repo-Commit": self.server.commit,
                "Content-Length": len(body),
                **headers,
            }.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.commit = [], "a" * 40
        server.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(folder / "home"),
            "HF_HUB_CACHE": str(folder / "home/hub"),
            "HF_HUB_OFFLINE": "0",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def pretrained(source):
    return job(None, "eager", source=str(source), weights="pretrained")


@pytest.fixture(scope="module")
def answers(folder, hub):
    sources = [*(folder / name for name in FOLDERS), *(f"org/{n}" for n in [*FOLDERS, *REPOS])]
    sources += ["org/mirrored-shards", "org/mirrored-gguf"]
    jobs = {str(source): pretrained(source) for source in [*sources, "org/pickled", "org/shards"]}
    return lazily("torch", jobs, env=hub.variables)


@pytest.mark.slow
@pytest.mark.parametrize("is_on_the_hub", [False, True], ids=["folder", "hub"])
@pytest.mark.parametrize("name", FOLDERS)
def test_what_is_wrong_with_its_files_is_named(folder, answers, name, is_on_the_hub):
    source = f"org/{name}" if is_on_the_hub else str(folder / name)
    (answer,) = answers[source]
    assert answer["status"] == "unavailable" and FOLDERS[name].format(source) in answer["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("name", REPOS)
def test_the_hubs_refusals_are_told_apart(answers, name):
    (answer,) = answers[f"org/{name}"]
    assert answer["status"] == "unavailable" and REPOS[name] in answer["reason"]


@pytest.mark.slow
def test_nobody_is_asked_to_convert_a_pickle_and_weights_come_from_the_configs_commit(answers, hub):
    assert ok(answers["org/pickled"])["facts"]["model_commit"] == "a" * 40
    requests = [line for line in hub.seen if "/org/pickled" in line]
    assert requests and all("/resolve/" in line and "POST" not in line for line in requests)
    assert all(f"/{'a' * 40}/" in line for line in requests if "config.json" not in line)


@pytest.mark.slow
def test_a_mirrors_plain_404_is_a_missing_file_and_not_a_missing_model(answers):
    assert ok(answers["org/mirrored-shards"])["outputs"] == ok(answers["org/shards"])["outputs"]
    assert "holds GGUF weights" in answers["org/mirrored-gguf"][0]["reason"]


@pytest.mark.slow
def test_what_was_downloaded_runs_offline(answers, hub):
    for name in ("pickled", "shards"):
        ok(answers[f"org/{name}"])
    jobs = {name: pretrained(f"org/{name}") for name in ("pickled", "shards", "nowhere")}
    found = lazily("torch", jobs, env=hub.variables | {"HF_HUB_OFFLINE": "1"})
    assert ok(found["pickled"])["outputs"] == ok(found["shards"])["outputs"]
    assert "HF_HUB_OFFLINE is set" in found["nowhere"][0]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("repo", ["embedder", "mirrored-embedder"])
def test_offline_an_uncached_file_is_not_taken_for_an_absent_one(folder, hub, repo):
    """Saved as a model of masked words, it is an embedder only by its modules.json."""
    source = shutil.copytree(tiny_heads.home() / "masked", folder / "embedder", dirs_exist_ok=True)
    modules = [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": "pooling"}]
    (source / "modules.json").write_text(json.dumps(modules))
    # This Hub has no subfolders, so it serves config.json as that of the pooling too.
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"pooling_mode": "mean"}))

    def answer(task, is_offline, attempt=0):
        variables = hub.variables | {"HF_HUB_OFFLINE": str(int(is_offline))}
        asked = pretrained(f"org/{repo}") | {"task": task, "seed": attempt}
        return run("torch", asked, env=variables)[0]

    ok([answer("forward", is_offline=False)])
    refused = answer("predict", is_offline=True)
    assert refused["status"] == "unavailable" and "modules.json is not in" in refused["reason"]
    assert answer("predict", is_offline=False)["facts"]["head"] == "embedder"
    assert answer("predict", is_offline=True, attempt=1)["facts"]["head"] == "embedder"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adapter", "gguf", "gguf/q4.gguf"])
def test_a_folder_that_is_no_checkpoint_is_refused_before_a_worker_starts(here, folder, name):
    assert FOLDERS[name.partition("/")[0]] in here(f"checkpoint={folder / name}", code=2).err


@pytest.mark.slow
def test_resume_refuses_a_branch_that_has_moved(here, hub, monkeypatch):
    for name, value in hub.variables.items():
        monkeypatch.setenv(name, value)
    here("checkpoint=org/whole", "seq_len=4,8", "measure.samples=2")
    shutil.rmtree(here.results()[-1].parents[1])
    monkeypatch.setattr(hub, "commit", "b" * 40)
    assert f"model_commit: {'a' * 40} -> {'b' * 40}" in here("resume", code=2).err

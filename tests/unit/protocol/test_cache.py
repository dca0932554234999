"""The cache of graphs: built once, whole or absent, shared, and bounded."""

import multiprocessing
import os
import signal
import time

import pytest

from duelbench.protocol.cache import Cache, usual_home
from duelbench.worker.backend import Unavailable

spawning = multiprocessing.get_context("spawn")


def writing(size):
    return lambda folder: (folder / "graph").write_bytes(b"x" * size)


def used(cache, name, size=1000):
    (entry := cache.entry("onnx", {"name": name}, writing(size))).release()
    return entry


def folders_in(home):
    return sorted(path.name for path in (home / "graphs").iterdir() if path.is_dir())


def build_slowly(home, is_killed):
    def build(folder):
        writing(10)(folder)
        with open(home / "builders", "a") as file:
            print(os.getpid(), file=file)
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.5)

    assert (Cache(home).entry("onnx", {"name": "a"}, build).folder / "graph").exists()


def exit_codes(home, *kills):
    processes = [spawning.Process(target=build_slowly, args=(home, kill)) for kill in kills]
    for process in processes:
        process.start()
    return [process.join() or process.exitcode for process in processes]


def test_each_key_is_built_once(tmp_path):
    built = [used(Cache(tmp_path), name).was_built for name in "abab"]
    assert built == [True, True, False, False]


@pytest.mark.slow
def test_of_several_processes_one_builds_and_the_others_wait(tmp_path):
    assert exit_codes(tmp_path, False, False, False) == [0, 0, 0]
    assert len((tmp_path / "builders").read_text().split()) == 1


def test_a_killed_build_is_never_used_and_is_cleared_away(tmp_path):
    assert exit_codes(tmp_path, True) == [-signal.SIGKILL]
    assert [name.endswith(".partial") for name in folders_in(tmp_path)] == [True]
    other = used(Cache(tmp_path), "b")
    assert folders_in(tmp_path) == [other.folder.name]
    assert used(Cache(tmp_path), "a").was_built


def test_a_failed_build_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Cache(tmp_path).entry("onnx", {}, lambda folder: writing(9)(folder) / 0)
    assert folders_in(tmp_path) == []


@pytest.mark.parametrize("name", ["graph", "entry.json"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 5)])
def test_a_damaged_entry_is_built_again(tmp_path, name, damage):
    damage(used(Cache(tmp_path), "a").folder / name)
    again = used(Cache(tmp_path), "a")
    assert again.was_built and (again.folder / "graph").stat().st_size == 1000


def test_the_longest_unused_go_first_but_none_that_is_in_use(tmp_path):
    cache = Cache(tmp_path, 3500)
    held = cache.entry("onnx", {"name": "held"}, writing(1000))
    entries = [held, used(cache, "a"), used(cache, "b")]
    for age, entry in enumerate(entries):
        os.utime(entry.folder / "entry.json", (age, age))
    used(cache, "a")
    entries.append(used(cache, "c"))
    assert [entry.folder.exists() for entry in entries] == [True, True, False, True]
    held.release()
    Cache(tmp_path, 1).trim()
    assert folders_in(tmp_path) == []


def test_nothing_of_the_users_is_removed(tmp_path):
    mine = [
        tmp_path / name for name in ("notes.txt", "graphs/mine/entry.json", "graphs/a.partial/b")
    ]
    for file in mine:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}")
    used(cache := Cache(tmp_path, 1), "a")
    cache.trim()
    assert folders_in(tmp_path) == ["a.partial", "mine"] and all(map(os.path.exists, mine))


def test_a_cache_that_cannot_be_written_names_its_key(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="set cache_dir"):
        used(Cache(tmp_path / "file"), "a")


def test_it_lies_with_the_users_other_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "/fast")
    assert str(Cache(usual_home()).home) == "/fast/duelbench"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert Cache(usual_home()).home == tmp_path / ".cache/duelbench"

"""What a tune keeps in the cache, and what nobody can read there."""

from dataclasses import replace

import pytest
from made_up_tune import MadeUpTune, job_of

from duelbench.protocol.cache import Cache
from duelbench.tuning.memory import Memory

pytestmark = [pytest.mark.usefixtures("offline"), pytest.mark.slow]
ROWS = [b"the patient has asthma", b"all is well"]
ANSWERS = [[0.123456, 7.0], "the patient has asthma"]


def test_answers_can_be_read_only_with_their_rows_and_for_the_same_job(tmp_path):
    job, cache = job_of(), Cache(tmp_path)
    Memory(job, cache).keep_answers("reference", ROWS, ANSWERS)
    assert Memory(job, cache).answers("reference", ROWS) == ANSWERS
    assert Memory(job, cache).answers("reference", [ROWS[0], b"all is swell"]) is None
    assert Memory(replace(job, identity={"model": "new"}), cache).answers("reference", ROWS) is None
    kept = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert kept and b"asthma" not in kept and b"123456" not in kept


def test_nothing_is_kept_of_a_checkpoint_with_its_own_code_or_in_a_cache_that_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    for job, home in ((job_of("trust_remote_code=true"), "cache"), (job_of(), "file")):
        memory = Memory(job, Cache(tmp_path / home))
        memory.keep_answers("reference", ROWS, ANSWERS)
        assert memory.answers("reference", ROWS) is None


def test_a_second_tune_times_nothing_again_but_confirms_anew_and_retries_a_crash(tmp_path):
    job = job_of("framework=ort,openvino", "dtype=float32,bf16")
    speeds = {"ONNX": 2, "ONNX Runtime, bfloat16": "unsupported", "OpenVINO": "crashed"}
    first, second = MadeUpTune(job, speeds), MadeUpTune(job, speeds)
    pick = first.decide().pick
    Memory(job, Cache(tmp_path)).keep_findings(first.findings)
    second.findings = Memory(job, Cache(tmp_path)).findings()
    decision = second.decide()
    assert decision.pick.name == pick.name and second.did("confirm") and not second.did("time")
    assert sorted(second.did("build")) == ["OpenVINO, bfloat16", "OpenVINO, float32"]
    assert any("earlier tune" in note for note in decision.notes)

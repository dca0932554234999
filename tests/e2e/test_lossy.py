"""Setups that change answers: how they are timed, refused and shown."""

import pytest
from place import scripted


@pytest.mark.slow
@pytest.mark.charts
def test_an_outside_backend_that_says_it_is_lossy_is_timed_and_marked_everywhere(here):
    slow_and_rough = {"call_ms_eager": 20, "scale_rough": 1.5}
    done = here(*scripted("framework=scripted,rough", "batch=1,2", **slow_and_rough))
    exact, rough = (run.data for run in here.runs()[:2] if run.data.params["batch"] == "1")
    assert rough.tags["status"] == "ok" and rough.tags["reference"] == exact.tags["setup"]
    assert (rough.metrics["output_error"], rough.metrics["output_cosine"]) == pytest.approx(
        (0.5, 1)
    )
    assert rough.tags["lossy"] == "true" and "lossy" not in exact.tags
    assert all("quality not measured" in rough.tags[n] for n in ("notes", "mlflow.note.content"))
    (folder,) = here.sweeps()
    markdown = here("report", folder, "--format", "markdown", "--max-latency", "1s").out
    for text in (done.text, markdown, (folder / "report.html").read_text()):
        assert "rough-rough (quality not measured) is" in " ".join(text.split())
    (best,) = (line for line in markdown.splitlines() if line.startswith("| 8 |"))
    assert "quality not measured" in best


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "scale", "status", "words"),
    [("float32", -1, "mismatch", "a cosine of -1"), ("float32", "nan", "mismatch", "NaN"),
     ("int8", 1, "error", "no matrix product ran in int8")],
)  # fmt: skip
def test_a_lossy_setup_that_is_broken_or_quantised_nothing_is_not_timed(
    here, dtype, scale, status, words
):
    setups = "framework=scripted,rough", f"dtype={','.join({'float32', dtype})}"
    here(*scripted(*setups, scale_rough=f"'{scale}'"), code=1)
    (failed,) = (run.data for run in here.runs() if run.data.tags["status"] != "ok")
    assert failed.tags["status"] == status and words in failed.tags["reason"]
    assert "latency_mean_ms" not in failed.metrics

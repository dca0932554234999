"""The time left, on made-up timings: no time passes."""

import pytest
from synthetic import races_for

from duelbench.core.abilities import why_unsupported
from duelbench.core.cells import races_of
from duelbench.sweep.forecast import Forecast


def sweep(command, latency):
    plan, results = races_for(command, latency)
    workloads = results
    workloads.sort(key=lambda rivals: rivals[0].batch * rivals[0].seq_len)
    return Forecast(races_of(plan.cells), plan.settings.measure), workloads


@pytest.mark.parametrize(
    ("sampling", "cell_s"),
    [
        ("measure.samples=30", lambda call_s: 1 + 34 * call_s),
        ("measure.samples=null", lambda call_s: 1 + 4 * call_s + max(10, 6 * call_s)),
    ],
)
def test_small_shapes_foretell_what_the_large_ones_will_take(sampling, cell_s):
    forecast, workloads = sweep(
        f"model=gpt2 shape=study replica=0,1 {sampling}",
        lambda cell: 40 + 2 * cell.workload.batch * cell.workload.seq_len,
    )
    took_s = [sum(cell_s(r.timing.latency_median_ms / 1000) for r in w) for w in workloads]
    assert forecast.left_s(0) is None
    for done, records in enumerate(workloads, 1):
        forecast.finished(records)
        if done >= 6:
            expected = pytest.approx(sum(took_s[done:]), rel=0.4)
            assert forecast.left_s(sum(took_s[:done])) == expected


@pytest.mark.parametrize(
    "call_ms",
    [
        lambda batch, length: batch * (1500 + 3 * length),
        lambda batch, length: 2000 + batch * length,
    ],
    ids=["a cost per sequence", "a cost per call"],
)
def test_no_time_is_told_from_one_length_while_others_are_to_come(call_ms):
    forecast, workloads = sweep(
        "model=gpt2 batch=1,4 seq_len=8,128,512 measure.samples=30",
        lambda cell: call_ms(cell.workload.batch, cell.workload.seq_len),
    )
    took_s = [35 * records[0].timing.latency_median_ms / 1000 for records in workloads]
    for done, records in enumerate(workloads, 1):
        forecast.finished(records)
        left_s = forecast.left_s(sum(took_s[:done]))
        truth_s = sum(took_s[done:])
        assert left_s is None if done <= 2 else truth_s / 3 <= left_s <= truth_s * 3


def test_a_length_that_failed_is_not_waited_for():
    forecast, workloads = sweep(
        "batch=1,64,128 seq_len=8,16", lambda cell: "oom" if cell.workload.seq_len == 8 else 1
    )
    for records in workloads[:-1]:
        forecast.finished(records)
    assert forecast.left_s(10) == pytest.approx(5)


def test_cells_that_did_not_run_say_nothing_of_the_pace():
    forecast, workloads = sweep(
        "batch=1,2,3", lambda cell: "oom" if cell.workload.batch == 1 else 1
    )
    forecast.finished(workloads[0])
    assert forecast.left_s(1) is None
    forecast.finished(workloads[1])
    assert forecast.left_s(10) == pytest.approx(10)


def test_shapes_that_are_too_long_are_not_waited_for():
    forecast, workloads = sweep(
        "model=ctrl batch=1,4 seq_len=128,512",
        lambda cell: "too_long" if cell.workload.seq_len == 512 else 1,
    )
    left_s = []
    for records in workloads:  # 1 x 512 has as many tokens as 4 x 128, and comes before it
        forecast.finished(records)
        left_s.append(forecast.left_s(10))
    assert left_s == pytest.approx([10, 10, 0, 0])


def test_cells_that_their_backend_does_not_declare_are_not_waited_for():
    def latency(cell):
        return "unsupported" if why_unsupported(cell.workload, cell.setup) else 1

    forecast, workloads = sweep("model=gpt2 task=forward,train framework=torch,ort", latency)
    assert [[result.status for result in race] for race in workloads] == [
        ["ok", "ok"],
        ["ok", "unsupported"],
    ]
    forecast.finished(workloads[0])
    assert forecast.left_s(10) == pytest.approx(5)
    forecast.finished(workloads[1])
    assert forecast.left_s(15) == 0


def test_every_set_of_processes_counts():
    plan, results = races_for("batch=1,2 measure.processes=3", lambda cell: 1)
    forecast = Forecast(workloads := races_of(plan.cells), plan.settings.measure)
    for rivals in workloads:
        forecast.passed(rivals)
    assert forecast.left_s(10) == pytest.approx(20)
    for rivals in workloads:
        forecast.passed(rivals)
    forecast.finished(results[0])
    assert forecast.left_s(25) == pytest.approx(5)

"""The columns, charts and order of a sweep's views."""

import itertools
from dataclasses import replace

import pytest
from synthetic import FOUR_SETUPS, STUDY, results_for

from duelbench.core.colours import colours_of, distance
from duelbench.store.mlflow import chart_lines, columns, rerun_order, views


def chart_of(command):
    results = [replace(result, run_id=result.cell_id) for result in results_for(command)]
    return views.views_of("s", results)[1]


def lines_of(chart):
    return sorted({name.strip() for name in chart.lines.values()})


@pytest.mark.slow
def test_a_large_sweep_charts_one_model_and_length_and_says_so():
    chart = chart_of(STUDY)
    assert chart.detail == "model=bert-base-cased, seq_len=8"
    assert chart.state["searchFilter"].endswith("= 'bert-base-cased' and params.seq_len = '8'")
    assert lines_of(chart) == ["tf-graph", "tf-xla", "torch-eager", "torch-torchscript"]


@pytest.mark.parametrize(
    ("command", "axis", "lines"),
    [
        ("framework=torch,tf", None, []),
        ("framework=torch,tf seq_len=8,16", "seq_len", ["tf-graph", "torch-eager"]),
        (
            "model=gpt2,ctrl batch=1,2 across=model,batch",
            "batch",
            ["torch-eager, model=ctrl", "torch-eager, model=gpt2"],
        ),
        (
            "model=gpt2 task=forward,train seed=0,1 batch=1,2",
            "batch",
            [f"torch-eager, seed={s}, task={t}" for s in (0, 1) for t in ("forward", "train")],
        ),
    ],
)
def test_a_line_is_told_apart_by_all_else_that_was_swept(command, axis, lines):
    chart = chart_of(command)
    assert chart.state["compareRunCharts"][0].get("selectedXAxisMetricKey") == axis
    assert lines_of(chart) == lines and ("groupBy" in chart.state) == bool(lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "framework=torch,ort,openvino dtype=float32,int8 batch=1,2",
        f"{FOUR_SETUPS} seq_len=8,16 batch=1,2",
    ],
)
def test_no_two_lines_look_alike_in_mlflow_or_in_the_report(command):
    chart = chart_of(command)
    in_mlflow = [chart_lines.colour_in_mlflow(name) for name in set(chart.lines.values())]
    in_report = colours_of(line.partition(",")[0] for line in lines_of(chart)).values()
    assert len(in_mlflow) >= 5 and len(in_report) >= 4
    for colours in (in_mlflow, in_report):
        assert min(itertools.starmap(distance, itertools.combinations(colours, 2))) > 0.14


@pytest.mark.slow
def test_what_was_swept_and_what_it_does_to_the_answers_fit_on_a_laptop():
    results = results_for("framework=torch,ort dtype=float32,int8 env.A=0,1")
    lossy = [replace(r, lossy=True, agreement_rows=9, neighbour_overlap=1) for r in results]
    table = columns.of_sweep(lossy)
    names = [column.split("`")[1] for column in table["selectedColumns"]]
    ends = itertools.accumulate(table["columnWidths"][one] for one in table["selectedColumns"])
    assert [name for name, end in zip(names, ends, strict=True) if end <= 882] == [
        "status", "framework", "mode", "dtype", "env.A", "latency_mean_ms", "speedup",
        "agreement", "neighbour_overlap",
    ]  # fmt: skip
    assert {"model", "batch", "seq_len", "latency_std_ms"} < set(names)
    of_a_tune = columns.of_sweep([replace(r, facts={"tune.stage": "confirm"}) for r in results])
    assert "tags.`tune.outcome`" in of_a_tune["selectedColumns"] and "tune.outcome" not in names


def test_a_rerun_sorts_above_its_original_also_among_earlier_reruns_and_old_runs():
    (result,) = results_for("batch=1")
    store = {"old": {"sweep": "20260101", "position": "10"}}  # from before there was the tag
    store["a"] = {rerun_order.TAG: rerun_order.value_of("20260101", 2)}

    def rerun(sweep, *originals):
        news = [
            replace(result, sweep=sweep, position=at, run_id=f"{old}>{sweep}", rerun_of=old)
            for at, old in enumerate(originals)
        ]
        shown = {run: store.setdefault(run, {}) for n in news for run in (n.rerun_of, n.run_id)}
        for run, value in rerun_order.missing_values(news, shown).items():
            store[run][rerun_order.TAG] = value
        return sorted(shown, key=lambda run: store[run][rerun_order.TAG])

    assert rerun("3", "old", "a") == ["a>3", "a", "old>3", "old"]
    assert rerun("4", "a", "a>3", "old") == ["a>3>4", "a>3", "a>4", "a", "old>4", "old"]

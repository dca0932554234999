"""Which lossy setups and options a command plans, and which it refuses."""

import pytest

from duelbench.config.planning import plan_sweep
from duelbench.errors import BadInput

ON_DATA = "model=tiny-bert task=predict data=sample"


def planned(command):
    found = plan_sweep(command.split())
    return [cell.label for cell in found.plan.cells], " ".join(found.notes)


@pytest.mark.slow
def test_each_framework_gets_the_kinds_of_int8_that_it_has():
    labels, notes = planned(f"{ON_DATA} framework=torch,tf,ort,openvino dtype=int8,int8_static")
    assert labels == [
        *("torch-eager-int8", "ort-graph-int8", "ort-graph-int8_static"),
        "openvino-graph-int8_static",
    ]
    assert "torch with int8_static, tf with int8, tf with int8_static, openvino with int8" in notes


@pytest.mark.slow
def test_an_option_goes_to_the_accelerators_that_have_it():
    labels, notes = planned("accelerator=none,torchscript,compile options.freezing=true")
    frozen = ["torch-torchscript-freezing.true", "torch-compile-freezing.true"]
    assert labels == ["torch-eager", *frozen] and "options.freezing for torch-eager" in notes


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("framework=ort dtype=int8_static", "needs data"),
        ("framework=ort dtype=int8 options.recipe=smooth", "=smooth is calibrated.*recipe=plain"),
        (
            "framework=ort dtype=int8_static options.recipe=mixed",
            "blocks with options.recipe=plain",
        ),
        ("framework=ort dtype=int8_blocks options.recipe=mixed", "needs dtype=int8 or int8_static"),
        ("framework=tf dtype=float32,int8", "has no int8 on cpu"),
        ("framework=openvino dtype=int8", "It has: float32, bfloat16, float16, int8_static"),
        ("framework=ort dtype=int8 device=cuda", "has no int8 on cuda"),
        ("framework=openvino device=cpu,cuda", "does not run on cuda"),
        ("options.compile_mode=max-autotune", "needs accelerator=compile"),
        ("cache_limit=5", "with its unit"),
    ],
)
def test_what_no_setup_could_apply_is_bad_input(command, words):
    with pytest.raises(BadInput, match=words):
        planned(command)


@pytest.mark.parametrize(
    ("texts", "words"), [(range(15), "needs 16 or more"), ([0] * 40, "none would be left")]
)
def test_too_few_rows_to_calibrate_and_judge_are_bad_input(tmp_path, texts, words):
    (file := tmp_path / "few.txt").write_text("".join(f"text number {n}\n" for n in texts))
    with pytest.raises(BadInput, match=words):
        planned(f"model=tiny-bert task=predict data={file} framework=ort dtype=int8_static")

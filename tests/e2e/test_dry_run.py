"""``--dry-run`` marks the cells that would be skipped."""

TRACE = "(unsupported: a TorchScript trace cannot hold task=train)"


def test_a_cell_that_its_declaration_rules_out_is_marked_with_the_reason(here):
    lines = here("--dry-run", "model=gpt2", "task=forward,train", "framework=torch,ort").out
    marked = [line.split(maxsplit=1)[1] for line in lines.splitlines() if "(unsupported" in line]
    assert len(marked) == 1 and "ort-graph" in marked[0]
    assert marked[0].endswith("task=predict and task=generate, not task=train)")
    assert lines.endswith("The sweep would have 4 cells. 1 would be skipped as unsupported.\n")
    assert not here.sweeps()


def test_an_unsupported_cell_is_not_also_counted_as_too_long(here):
    grid = "model=gpt2", "task=train", "accelerator=none,torchscript", "seq_len=8,2000"
    _, *cells, totals = here("--dry-run", *grid).out.splitlines()
    assert [cell.strip().partition("  ")[2] for cell in cells] == ["", TRACE, "(too_long)", TRACE]
    assert totals == (
        "The sweep would have 4 cells. 2 would be skipped as unsupported. "
        "1 would be skipped, as the input is too long for the model."
    )


def test_a_sweep_in_which_all_is_supported_says_nothing_of_it(here):
    assert "unsupported" not in here("--dry-run", "model=gpt2", "framework=torch,ort").out

"""Very long texts are bounded, and get the tokens that they had."""

import json
import os
import subprocess
import sys

import pytest
import tiny_heads
from place import ROOT


@pytest.mark.slow
def test_a_very_long_row_gets_the_tokens_of_the_whole_from_its_beginning():
    command = [sys.executable, ROOT / "tests/support/long_rows.py", tiny_heads.home()]
    variables = os.environ | {"USE_TORCH": "0", "USE_TF": "0", "PYTHONPATH": str(ROOT / "src")}
    found = json.loads(subprocess.check_output(command, env=variables))
    assert len(found["rows"]) == 27
    for row in found["rows"]:
        assert row["ours"] == row["theirs"], row["name"]
        if row["name"] in ("alone", "first of a pair", "second of a pair"):
            assert row["share_read"] < 1  # reading it whole and cutting it would be 2
    assert found["lengths"] == [24] * 6 and 512 < found["recut_words"] < 5000
    assert "may have 5,000,000 together" in found["qa"]  # a context is read whole
    assert "both texts of a pair are so long" in found["nli"]

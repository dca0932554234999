"""The portable modules, joined into one script."""

import ast

import pytest

from duelbench.catalog.heads import HEADS
from duelbench.deploy.inlining import inlined


@pytest.mark.parametrize("reader", ["texts", "images", "clips"])
def test_no_two_modules_of_a_script_define_one_name(reader):
    for kind in (kind for kind in HEADS.values() if kind.prints):
        body = ast.parse(inlined([reader, kind.module, "processor"], "").code).body
        names = [getattr(one, "name", None) or ast.unparse(one.targets[0]) for one in body]
        assert len(names) == len(set(names)) > 10

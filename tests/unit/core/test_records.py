"""The names that duelbench logs, and so keeps from a user's tags."""

import pytest

from duelbench.catalog.frameworks import BUILT_IN
from duelbench.catalog.precisions import PRECISIONS
from duelbench.core.records import is_own_name


@pytest.mark.parametrize(
    "name", ["module", "inputs", "git_ref", "Git_Commit", "twin_outputs", "xla_clusters", "env.A"]
)
def test_a_name_is_reserved_whatever_the_sweep_has(name):
    assert is_own_name(name)


def test_the_tags_that_the_catalog_declares_are_reserved_and_a_users_own_are_not():
    options = [name for backend in BUILT_IN.values() for name in backend.options]
    shares = [one.quantization.share_tag for one in PRECISIONS.values() if one.quantization]
    assert options and shares and all(map(is_own_name, [*options, *shares]))
    assert not any(map(is_own_name, ["pr", "commit", "team/note"]))

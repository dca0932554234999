"""A store's address, whatever its password holds."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from duelbench.core.secrecy import credentials_in, shown
from duelbench.store.address import resolve_uri


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["u", "me@corp", "", "a%40b"]),
    st.text("/@:#?&=, '+\\", max_size=3).map(lambda signs: f"s3cr{signs}s3cr"),
    st.sampled_from(
        ["postgresql://{}@db:5432/runs", "https://{}@host/a", "mysql+pymysql://{}@[::1]/r"]
    ),
)
@example("u", "s3cr://s3cr", "postgresql://{}@db:5432/runs")
@example("me@corp", "s3cr@s3cr://s3cr://s3cr", "https://{}@host/a")
def test_any_password_is_hidden_and_still_reaches_the_store(user, password, form):
    uri = form.format(f"{user}:{password}")
    assert (
        shown(f"mlflow.tracking_uri={uri}") == f"mlflow.tracking_uri={form.format(f'{user}:***')}"
    )
    assert credentials_in(resolve_uri(uri).partition("://")[2])[1] == password
    assert "s3cr" not in shown(resolve_uri(uri))


@pytest.mark.parametrize("first", ["http://host:80/a", "http://[::1]/a", "pg://u:***@db"])
def test_an_address_after_another_keeps_its_own_user(first):
    assert shown(f"x={first},pg://v:s3cr@db") == f"x={first},pg://v:***@db"

"""The keys that go with a user's own model."""

import pytest
from own_code import OWN

from duelbench.config.planning import plan_sweep
from duelbench.errors import BadInput


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("module=net:build", "needs inputs. Add inputs=net:example"),
        ("inputs=net:example", "needs your own code"),
        ("git_ref=main", "needs your own code"),
        ("module=net inputs=net:example", "Use MODULE:FUNCTION"),
        ("module=models/net.py:build inputs=net:example", "import it: models.net:build"),
        ("OWN task=train", "takes no task=train"),
        ("OWN checkpoint=org/name", "takes no checkpoint"),
        ("OWN weights=pretrained", "takes no weights"),
        ("OWN data=sample", "takes no data"),
        ("OWN padding=sorted", "needs data"),
        ("OWN model=gpt2", "both choose the model"),
        ("OWN options.attention=sdpa", "takes no options.attention"),
        ("OWN module_dir=nowhere", "is no folder"),
        ("OWN mlflow.tags.git_commit=x", "logs git_commit itself"),
        ("OWN measure.threshold=10%", "needs measure.until=verdict"),
        ("OWN measure.threshold=10% measure.until=verdict", "needs an old and a new side"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(words, told):
    with pytest.raises(BadInput, match=told):
        plan_sweep(words.replace("OWN", " ".join(OWN)).split())

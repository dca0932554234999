import pytest

from duelbench.protocol import telemetry
from duelbench.protocol.failures import Unavailable


@pytest.mark.parametrize("version", ["2025.2.0", "2026.4.9"])
def test_openvino_is_refused_beside_a_reporter_that_ignores_the_switch(
    tmp_path, monkeypatch, version
):
    telemetry.refuse_openvino_without_a_switch()  # the installed one is accepted
    (folder := tmp_path / f"openvino_telemetry-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: openvino-telemetry\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Unavailable, match="pip install --upgrade openvino-telemetry"):
        telemetry.refuse_openvino_without_a_switch()

import os
import shutil
from pathlib import Path

import pytest
import shared
import warm

# Tests run side by side, and threads that spin would take each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Most of the tests' time goes to starting Python and to compiling. Scalar kernels compile sooner.
QUICK = Path(__file__).parent / "support" / "quick"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(QUICK), os.getenv("PYTHONPATH")]))
os.environ.setdefault("CXX", str(QUICK / "g++"))
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
# Inductor's own pool of compilers would import PyTorch again, and a parent with it cannot fork.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Whatever the install left uncompiled is compiled once, and not by each process.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# All the tests' processes share these caches, which start empty and are not the user's.
os.environ["XDG_CACHE_HOME"] = str(shared.HOME)
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(shared.HOME / "inductor")


def pytest_ignore_collect(collection_path, config):
    """The GPU tests run where the other files' imports, such as Playwright, are not installed."""
    if config.getoption("markexpr") == "gpu" and collection_path.is_file():
        return collection_path.name != "test_gpu.py"
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_unit_test = item.path.is_relative_to(Path(__file__).parent / "unit")
    warm.is_allowed = not is_unit_test and any(map(item.get_closest_marker, ("slow", "gpu")))


@pytest.fixture(autouse=True)
def _shortcuts(request, monkeypatch):
    """What saves time for a driver in this process, unless the test's marks say otherwise."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if "gpu" in marks:
        return
    import quick_plans
    import warm_workers

    if "cold" not in marks:
        quick_plans.install(monkeypatch)
        warm_workers.install(monkeypatch)
    if "charts" not in marks:  # which take longer than the rest of a scripted sweep
        for name in ("charts_of", "speedup_chart", "tradeoff_chart", "profile_bars"):
            monkeypatch.setattr(f"duelbench.report.render.page.{name}", lambda *_: [])


@pytest.fixture(autouse=True)
def _no_inherited_store(monkeypatch):
    for name in ("TRACKING_URI", "RUN_ID", "EXPERIMENT_ID", "EXPERIMENT_NAME"):
        monkeypatch.delenv(f"MLFLOW_{name}", raising=False)


@pytest.fixture
def offline(monkeypatch):
    """Planning would ask the Hub what a made-up checkpoint takes."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session")
def empty_store():
    """Creating a store takes seconds, and copying one does not."""
    from duelbench.store.mlflow.connection import connect

    def create(folder):
        connect(f"sqlite:///{folder}/mlflow.db", create=True)

    return shared.folder("store", create) / "mlflow.db"


@pytest.fixture
def here(tmp_path, monkeypatch, capsys, empty_store):
    """A user's folder, with a store."""
    from place import Place

    shutil.copy(empty_store, tmp_path)
    monkeypatch.chdir(tmp_path)
    place = Place(tmp_path, capsys)
    yield place
    place.close()


@pytest.fixture(scope="session")
def server(tmp_path_factory, empty_store):
    from place import Server

    folder = tmp_path_factory.mktemp("server")
    shutil.copy(empty_store, folder)
    running = Server(folder)
    yield running
    running.stop()


@pytest.fixture(scope="module")
def browser():
    from browsing import chromium

    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    from browsing import fresh_page

    with fresh_page(browser) as opened:
        yield opened

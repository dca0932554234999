import math

import pytest

from duelbench.core.keys import Setup
from duelbench.measure.host import lock, machine
from duelbench.measure.workers import environment, load_watch, pool
from duelbench.measure.workers.log import Log
from duelbench.protocol import processor


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_the_tightest_cgroup_v2_limit_holds(tmp_path):
    tree(tmp_path, {
        "job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000",
        "job/memory.max": "1000", "job/memory.current": "700",
        "job/memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
        "job/step/memory.max": "max",
    })  # fmt: skip
    folders = machine.cgroup_folders("cpu", "0::/job/step", tmp_path)
    assert machine.cpu_quota(folders) == 2.5
    assert machine.memory_left(folders) == 600


def test_cgroup_v1_limits(tmp_path):
    tree(tmp_path, {
        "cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/a/cpu.cfs_quota_us": "300000", "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "9223372036854771712",
    })  # fmt: skip
    membership = "4:memory:/\n2:cpu,cpuacct:/a"
    assert machine.cpu_quota(machine.cgroup_folders("cpu", membership, tmp_path)) == 3
    assert machine.memory_left(machine.cgroup_folders("memory", membership, tmp_path)) == math.inf


def test_a_quota_caps_the_default_threads(monkeypatch):
    monkeypatch.setattr(machine, "allowed_cpus", lambda: list(range(64)))
    monkeypatch.setattr(machine, "cpu_quota", lambda folders: 3.5)
    assert machine.usable_cores() == 3


def epyc(model, flags, mhz=2600):
    return (
        f"vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: {model}\n"
        f"model name\t: AMD EPYC\ncpu MHz\t\t: {mhz}\nflags\t\t: fpu {flags}\n\nprocessor\t: 1"
    )


def arm(part):
    return f"Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: {part}"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (epyc(1, "avx2"), epyc(17, "avx2")),
        (epyc(17, "avx2"), epyc(17, "avx2 avx512f")),
        (epyc(17, "avx2"), epyc(17, "")),
        (arm("0xd0c"), arm("0xd40")),
    ],
    ids=["generation", "hidden avx512", "hidden avx2", "arm"],
)
def test_processors_of_one_name_are_told_apart(one, other):
    one, other = processor.tags_of(one), processor.tags_of(other)
    assert one["hardware.cpu"] == other["hardware.cpu"]
    assert one.keys() == other.keys() and one != other  # only tags that both have are compared


def test_a_processor_keeps_its_tags_through_a_new_clock_or_kernel():
    assert processor.tags_of(epyc(17, "avx512f ibpb avx2", mhz=3700)) == {
        "hardware.cpu": "AMD EPYC",
        "hardware.cpu_generation": "AuthenticAMD-25-17",
        "hardware.cpu_instructions": "avx2 avx512f",
    }
    assert list(processor.tags_of("")) == ["hardware.cpu"]


@pytest.mark.slow
def test_without_a_driver_a_gpu_is_locked_by_its_number_on_the_machine(monkeypatch):
    from duelbench.config.planning import plan_sweep

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "95,92")
    cells = plan_sweep(["device=cuda,cpu", "device.index=1"]).plan.cells
    assert lock.devices_of(cell.setup for cell in cells) == ["cpu", "cuda-92"]


def test_a_log_keeps_both_ends():
    log = Log()
    for part in (b"first", *[b"x" * 50_000] * 100, b"last"):
        log.add(part)
    text = log.text()
    assert text.startswith("first") and text.endswith("last") and "left out" in text
    assert len(text) < 300_000


def test_hyper_threads_of_one_core_count_once(tmp_path, monkeypatch):
    tree(
        tmp_path,
        {f"cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)},
    )
    monkeypatch.setattr(machine, "cpu_quota", lambda folders: math.inf)
    for allowed, physical in ((range(8), 4), ([0, 4], 1), ([0, 1], 2)):
        monkeypatch.setattr(machine, "allowed_cpus", lambda allowed=allowed: list(allowed))
        assert machine.physical_cores(tmp_path) == physical


def test_a_default_that_counts_hyper_threads_says_so(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    monkeypatch.setattr(machine, "physical_cores", lambda: 4)
    default, chosen = Setup(), Setup(threads=8)
    assert "threads=4,8 races the two" in environment.notes_on(default)[-1]
    assert "hyper-threads" not in str(environment.notes_on(chosen))
    bases = [environment.facts_of(setup)["threads_basis"] for setup in (default, chosen)]
    assert bases == ["hardware.cores", "set"]


@pytest.mark.parametrize(
    ("on_the_host", "in_the_container", "is_contended"),
    [(40, 0, False), (63, 0, True), (1, 1, True)],
)
def test_under_a_quota_only_load_that_takes_our_share_is_contention(
    tmp_path, monkeypatch, on_the_host, in_the_container, is_contended
):
    """Cores that other programs keep busy for ten seconds, where two of 64 are ours."""

    def after(seconds):
        used = f"usage_usec {in_the_container * seconds * 10**6}"
        tree(tmp_path, {"cpu.max": "200000 100000", "cpu.stat": used})
        monkeypatch.setattr(machine, "busy_s", lambda: on_the_host * seconds)
        monkeypatch.setattr(load_watch.time, "monotonic", lambda: seconds)

    monkeypatch.setattr(machine, "allowed_cpus", lambda: list(range(64)))
    monkeypatch.setattr(machine, "_own_cgroups", lambda controller: [tmp_path])
    after(0)
    watch = load_watch.LoadWatch(pool.Pool(None, tmp_path, print))
    watch.start()
    after(10)
    watch.stop()
    assert watch.saw_other_load() == is_contended

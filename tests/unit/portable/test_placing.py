"""Which cores instances get, on described machines with two sockets."""

import itertools

import pytest

from duelbench.portable.placing import described_cpus, place_instances


def machine(root, cores_per_socket, siblings=2, allowed=None, is_interleaved=False):
    """Linux numbers all first siblings before the second ones, and sockets in turn or in blocks."""
    cores = 2 * cores_per_socket
    for number in range(cores * siblings):
        core = number % cores
        node = core % 2 if is_interleaved else core // cores_per_socket
        (folder := root / f"cpu{number}/topology").mkdir(parents=True)
        threads = ",".join(str(core + cores * sibling) for sibling in range(siblings))
        (folder / "thread_siblings_list").write_text(f"{threads}\n")
        (folder.parent / f"node{node}").mkdir()
    return described_cpus(allowed or range(cores * siblings), root)


@pytest.mark.parametrize(
    ("instances", "threads", "expected"),
    [
        (2, 4, [[0, 1, 2, 3], [4, 5, 6, 7]]),  # a socket each, and no siblings
        (2, 2, [[0, 1], [4, 5]]),  # both sockets' memory is used
        (2, 8, [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]]),
        (4, 4, [[0, 1, 8, 9], [4, 5, 12, 13], [2, 3, 10, 11], [6, 7, 14, 15]]),
        (3, 3, [[0, 1, 8], [4, 5, 12], [2, 3, 10]]),
    ],
)
def test_siblings_and_nodes_stay_together(tmp_path, instances, threads, expected):
    assert place_instances(machine(tmp_path, 4), instances, threads) == expected


def test_sockets_that_are_numbered_in_turn_are_told_apart(tmp_path):
    cpus = machine(tmp_path, 4, siblings=1, is_interleaved=True)
    assert place_instances(cpus, 2, 4) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_no_core_gets_a_second_single_thread_before_each_has_one(tmp_path):
    shares = place_instances(machine(tmp_path, 4), 10, 1)
    assert {number % 8 for (number,) in shares} == set(range(8))


@pytest.mark.parametrize("allowed", [None, [1, 2, 3, 6, 7, 13, 14, 18, 19, 20, 23]])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_every_layout_that_fits_gets_cores_of_its_own(tmp_path, allowed, is_interleaved):
    cpus = machine(tmp_path, 6, allowed=allowed, is_interleaved=is_interleaved)
    by_number = {cpu.number: cpu for cpu in cpus}
    node_sizes = [sum(cpu.node == node for cpu in cpus) for node in ("node0", "node1")]
    for instances, threads in itertools.product(range(2, 26), range(1, 14)):
        if instances * threads > len(cpus):
            with pytest.raises(ValueError, match=f"and {len(cpus)} are usable"):
                place_instances(cpus, instances, threads)
            continue
        shares = [[by_number[n] for n in own] for own in place_instances(cpus, instances, threads)]
        assert [len(own) for own in shares] == [threads] * instances
        assert len({cpu for own in shares for cpu in own}) == instances * threads
        if instances <= sum(size // threads for size in node_sizes):
            assert all(len({cpu.node for cpu in own}) == 1 for own in shares)
        if not allowed and threads % 2 == 0:
            cores = [{cpu.physical_core for cpu in own} for own in shares]
            assert len(set().union(*cores)) == sum(map(len, cores))


def test_a_machine_that_describes_nothing_is_shared_in_order(tmp_path):
    assert place_instances(described_cpus([3, 0, 1, 2], tmp_path), 2, 2) == [[0, 1], [2, 3]]

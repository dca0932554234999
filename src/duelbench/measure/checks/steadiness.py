"""Every worker of one model must get the same code and the same weights."""

from collections.abc import Mapping

from duelbench.core.cells import Cell
from duelbench.measure.checks.checkpoint_digests import digests_of
from duelbench.measure.workers.process import Failure

#: By the tag that differs from an earlier worker's: the reason, which takes the module's name.
_REASONS = {
    "module_digest": "the code of {} changed while it was measured; run it again",
    "weights_digest": "{} gave other weights than in an earlier worker. duelbench seeds random, "
    "NumPy's global generator, PyTorch and Keras; give any other generator a seed of its own",
}


class Steadiness:
    """Remembers the digests that a pool's first workers had, and holds later ones to them."""

    def __init__(self) -> None:
        #: The digests of a checkpoint's files, by its folder.
        self._first_file_digests: dict[str | None, dict[str, str]] = {}
        #: A digest from a worker's tags, by the tag and all that may rightly change it.
        self._first_digests: dict[str, str] = {}
        #: The digests of the weights that a workload has had from any commit, by its id.
        self._weights_digests: dict[str, set[str]] = {}
        #: Each module and commit that has been built a second time.
        self._built_twice: set[tuple[str | None, str | None]] = set()

    def digests_of_files(self, cell: Cell) -> dict[str, str]:
        """Return the hashes of a checkpoint's folder. Raise a ``Failure`` if they have changed."""
        source = cell.workload.source
        digests = digests_of(cell.workload)
        if digests and self._first_file_digests.setdefault(source, digests) != digests:
            raise Failure("error", f"{source} changed while it was measured; run it again")
        return digests

    def check(self, cell: Cell, facts: Mapping[str, str]) -> None:
        """Raise a ``Failure`` if a worker's tags show other code or weights than an earlier one's.

        Another commit, interpreter or set of variables may build another model by design.
        """
        workload = cell.workload
        setup = cell.setup
        # A Keras model takes the shapes of its weights from its first inputs, so they are steady
        # only within one workload.
        scopes = {"module_digest": workload.module, "weights_digest": workload.id}
        for tag, scope in scopes.items():
            key = repr((tag, scope, setup.git_commit, setup.python, setup.env))
            if tag in facts and self._first_digests.setdefault(key, facts[tag]) != facts[tag]:
                raise Failure("error", _REASONS[tag].format(workload.module))
        if digest := facts.get("weights_digest"):
            self._weights_digests.setdefault(workload.id, set()).add(digest)

    def needs_second_build(self, cell: Cell) -> bool:
        """Return True, once for each commit, where commits differ in their weights.

        A second build then shows whether chance made the difference.
        """
        do_weights_differ = len(self._weights_digests.get(cell.workload.id, ())) > 1
        version = (cell.workload.module, cell.setup.git_commit)
        if not do_weights_differ or version in self._built_twice:
            return False
        self._built_twice.add(version)
        return True

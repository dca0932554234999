"""Every worker of one model must get the same code and the same weights."""

from collections.abc import Mapping

from duelbench.core.cells import Cell
from duelbench.measure.checks.checkpoint_digests import digests_of
from duelbench.measure.workers.process import Failure

_CHANGED = {
    "module_digest": "the code of {} changed while it was measured; run it again",
    "weights_digest": "{} gave other weights than in an earlier worker. duelbench seeds random, "
    "NumPy's global generator, PyTorch and Keras; give any other generator a seed of its own",
}


class Steadiness:
    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        #: By the workload's id, the weights that each commit gave.
        self._weights: dict[str, set[str]] = {}
        self._confirmed: set[tuple[str | None, str | None]] = set()
        self._digests: dict[str | None, dict[str, str]] = {}  # by the checkpoint's folder

    def digests_of_files(self, cell: Cell) -> dict[str, str]:
        """Return the hashes of a checkpoint's folder, which must be those that it had at first."""
        source, digests = cell.workload.source, digests_of(cell.workload)
        if digests and self._digests.setdefault(source, digests) != digests:
            raise Failure("error", f"{source} changed while it was measured; run it again")
        return digests

    def check(self, cell: Cell, facts: Mapping[str, str]) -> None:
        """Another interpreter, or other variables, may build another model by design."""
        workload, setup = cell.workload, cell.setup
        # A Keras model takes the shapes of its weights from its first inputs.
        scopes = {"module_digest": workload.module, "weights_digest": workload.id}
        for name, scope in scopes.items():
            key = repr((name, scope, setup.git_commit, setup.python, setup.env))
            if name in facts and self._first.setdefault(key, facts[name]) != facts[name]:
                raise Failure("error", _CHANGED[name].format(workload.module))
        if digest := facts.get("weights_digest"):
            self._weights.setdefault(workload.id, set()).add(digest)

    def is_in_doubt(self, cell: Cell) -> bool:
        """True once, where commits differ in weights: a second build shows if chance did that."""
        key = cell.workload.module, cell.setup.git_commit
        if len(self._weights.get(cell.workload.id, ())) < 2 or key in self._confirmed:
            return False
        self._confirmed.add(key)
        return True

"""A tag by which MLflow sorts each re-run directly above its original.

MLflow sorts by one column, and a pair need not share any. So the tag lists the runs that a run
descends from, then itself, then a word that sorts after any digit. Of the runs that descend from
one original, the newest therefore comes last, and the original right after it.
"""

from collections.abc import Mapping, Sequence

from duelbench.core.results import Result

TAG = "rerun_order"
_END = "end"
_LONGEST = 5000  # in every version of the server


def value_of(sweep_id: str, position: int, of_original: str = "") -> str:
    return f"{of_original.removesuffix(_END)}{sweep_id}:{position:05} {_END}"[:_LONGEST]


def missing_values(
    reruns: Sequence[Result], tags_by_run: Mapping[str, Mapping[str, str]]
) -> dict[str, str]:
    """Return the tag of each re-run and original that is in the store and lacks it.

    An original has had it since its upload, unless an earlier release did that.
    """
    values = {}
    for rerun in reruns:
        if tags := tags_by_run.get(rerun.rerun_of):
            usual = value_of(tags.get("sweep", ""), int(tags.get("position", 0)))
            values[rerun.rerun_of] = tags.get(TAG, usual)
        values[rerun.run_id] = value_of(rerun.sweep, rerun.position, values.get(rerun.rerun_of, ""))
    return {run: values[run] for run, tags in tags_by_run.items() if TAG not in tags}

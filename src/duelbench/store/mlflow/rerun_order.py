"""A tag by which MLflow sorts each re-run directly above its original.

MLflow sorts by one column, and a pair need not share any. So the tag lists the runs that a run
descends from, then itself, then a word that sorts after any digit. Of the runs that descend from
one original, the newest therefore comes last, and the original right after it.
"""

from collections.abc import Mapping, Sequence

from duelbench.core.results import Result

TAG = "rerun_order"
_END = "end"
#: Every version of the server takes a tag of so many characters.
_LONGEST_TAG = 5000


def value_of(sweep_id: str, position: int, tag_of_original: str = "") -> str:
    """Return the tag of the run at that position of that sweep."""
    ancestors = tag_of_original.removesuffix(_END)
    return f"{ancestors}{sweep_id}:{position:05} {_END}"[:_LONGEST_TAG]


def missing_values(
    reruns: Sequence[Result], tags_by_run: Mapping[str, Mapping[str, str]]
) -> dict[str, str]:
    """Return the tag of each re-run and original that is in the store and lacks it.

    An original has had it since its upload, unless an earlier release uploaded it.
    """
    values = {}
    for rerun in reruns:
        if original_tags := tags_by_run.get(rerun.rerun_of):
            values[rerun.rerun_of] = _value_in(original_tags)
        tag_of_original = values.get(rerun.rerun_of, "")
        values[rerun.run_id] = value_of(rerun.sweep, rerun.position, tag_of_original)
    return {run_id: values[run_id] for run_id, tags in tags_by_run.items() if TAG not in tags}


def _value_in(tags: Mapping[str, str]) -> str:
    """Return a run's tag, or the one that it would get if it were uploaded today."""
    if TAG in tags:
        return tags[TAG]
    return value_of(tags.get("sweep", ""), int(tags.get("position", 0)))

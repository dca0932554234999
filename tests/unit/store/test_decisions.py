"""A decision.json opens, and is written again whole, whatever fields either side has gained."""

import enum
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, make_dataclass, replace

import pytest
from place import ROOT

from duelbench.core.decision import Candidate, Decision, StoredRace, Wishes
from duelbench.core.formats import FORMAT
from duelbench.core.json_fields import JsonFields
from duelbench.core.results import Estimate
from duelbench.errors import Damaged
from duelbench.store.folder.cellfiles import decision_in
from duelbench.store.folder.ownership import write_reports
from duelbench.store.folder.sweep_folder import open_sweep

STORED = sorted(ROOT.glob("tests/stored/*/decision.json"))
every_stored = pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)


class Recipe(enum.Enum):
    PLAIN = "plain"
    SMOOTH = "smooth"


@dataclass(frozen=True)
class Machine(JsonFields):
    cores: int = 1


#: For each kind of field: its type, its default and another value.
KINDS = {
    "number": (float | None, None, 0.5),
    "flag": (bool, True, False),
    "texts": (tuple[str, ...], (), ("a", "b")),
    "enum": (Recipe, Recipe.PLAIN, Recipe.SMOOTH),
    "estimate": (Estimate | None, None, Estimate(2, 1, 3)),
    "records": (Mapping[str, list[Machine]], {}, {"a": [Machine(4)]}),
}


def later_decision(hint, default):
    """Return the class of a release in which each of the four classes has gained a field."""

    def later(owner, name, *changed):
        added = (name, hint, field(default_factory=lambda: default, kw_only=True))
        return make_dataclass("Later", [*changed, added], bases=(owner,), frozen=True, kw_only=True)

    candidate = later(Candidate, "added")
    return later(
        Decision,
        "added_at_the_top",
        ("wishes", later(Wishes, "added")),
        ("pick", candidate | None),
        ("others", tuple[candidate, ...]),
        ("races", tuple[later(StoredRace, "added"), ...], ()),
    )


def with_added(decision, value):
    return replace(
        decision,
        added_at_the_top=value,
        wishes=replace(decision.wishes, added=value),
        pick=replace(decision.pick, added=value),
        others=tuple(replace(candidate, added=value) for candidate in decision.others),
        races=tuple(replace(race, added=value) for race in decision.races),
    )


def read(text, kind=Decision):
    return kind.of(json.loads(text))


def test_some_stored_decision_has_every_level():
    assert len(STORED) >= 3 and any(read(path.read_text()).races for path in STORED)


@every_stored
@pytest.mark.parametrize("kind", KINDS)
def test_a_field_that_the_file_lacks_gets_its_default_and_stays_out_of_it(path, kind):
    hint, default, _ = KINDS[kind]
    decision = read(path.read_text(), later_decision(hint, default))
    assert decision == with_added(decision, default)
    assert decision.text == path.read_text()


@every_stored
@pytest.mark.parametrize("kind", KINDS)
def test_a_later_releases_field_is_read_by_it_and_kept_by_this_one(path, kind):
    hint, default, value = KINDS[kind]
    later = later_decision(hint, default)
    decided = with_added(read(path.read_text(), later), value)
    assert read(decided.text, later) == decided != read(path.read_text(), later)

    today, original = read(decided.text), read(path.read_text())
    assert today == original and hash(today) == hash(original)
    assert today.text == decided.text

    def changed(decision):
        pick = replace(decision.pick, why="changed")
        return replace(decision, pick=pick, others=decision.others[::-1], output="elsewhere")

    assert read(changed(today).text, later) == changed(decided)


@every_stored
def test_a_decision_without_a_pick_is_written_again_as_it_was(path):
    text = replace(read(path.read_text()), pick=None).text
    assert json.loads(text).keys() == json.loads(path.read_text()).keys()
    assert read(text).pick is None and read(text).text == text


def test_a_new_decision_has_every_field_and_the_picks_share_no_name_with_its_own():
    own_names = ["format", *Decision.declared_fields()]
    assert not Candidate.declared_fields().keys() & own_names
    document = Decision(model="m", wishes=Wishes(), pick=None, others=()).document()
    assert {*document, "pick"} == {*own_names, *Candidate.declared_fields()}
    assert document["format"] == FORMAT and document["setup"] is None


@pytest.mark.parametrize(
    "damage", [{"wishes": None}, {"wishes": []}, {"others": [{}]}, {"others": 1}, {"races": [[]]}]
)
def test_a_file_of_another_shape_is_damaged(damage):
    document = json.loads(STORED[0].read_text()) | damage
    with pytest.raises(Damaged, match="there is damaged"):
        decision_in(json.dumps(document).encode(), "there")


@pytest.mark.slow
def test_a_sweep_with_a_later_releases_decision_is_reported_and_uploaded_whole(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-10", here.folder / "later")
    decided = read((folder / "decision.json").read_text(), later_decision(float | None, None))
    text = with_added(decided, 0.5).text
    write_reports(folder, {"decision.json": text})
    here("resume", folder)
    assert open_sweep(folder).decision().text == text
    (summary,) = (run for run in here.all_runs() if "kind" in run.data.tags)
    assert here.artifact(summary, "decision.json") == text
    assert "2.01x the speed of plain PyTorch" in here("report", summary.info.run_id).text

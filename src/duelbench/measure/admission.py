"""Get a cell ready to be timed: prepare its worker, and hold its outputs against the reference."""

from concurrent.futures import wait

from duelbench.catalog.heads import HEADS
from duelbench.core.cells import Cell, twin_of
from duelbench.measure.building import side_by_side
from duelbench.measure.checks import agreement, outputs, verifying
from duelbench.measure.checks.distances import Packed
from duelbench.measure.race_set import RaceSet
from duelbench.measure.race_state import RaceState
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import State, Worker, megabytes_of
from duelbench.protocol.replies import Prepared

_CUT_SHORT = "new_tokens={} ended {} of {} transcripts early, which flatters the time. Raise it."


def find_reference(race_set: RaceSet, computation: tuple[str, str]) -> None:
    """Read the outputs of the first reference that runs, unless that has been tried already.

    If none runs, the cells of this computation are timed unchecked, with a warning.
    """
    state = race_set.state
    reference = state.references[computation]
    if reference.was_sought:
        return
    reference.was_sought = True
    while choice := state.choose_reference(computation):
        race_set.attempt(choice, _read_reference)
        if not state.has_failed(choice) or reference.refutation:
            return


def _read_reference(race_set: RaceSet, cell: Cell) -> None:
    """Keep this cell's outputs, and with data its answers, as those that others must match."""
    pool = race_set.pool
    feed = race_set.feed_of(cell)
    reference = race_set.state.references[cell.computation]
    truth = verifying.truth_for(cell, feed, pool.makers) if feed.rows else None
    is_racing = any(other.id == cell.id for other in race_set.state.race)
    needs_answers = any(other.id not in pool.judged for other in race_set.state.race)
    if cell.id in pool.reference_outputs and not (is_racing or needs_answers):
        reference.outputs, reference.truth = pool.reference_outputs[cell.id], truth
        return

    expected = _prepare(race_set, cell, pool[cell])["outputs"]
    if pool.steadiness.needs_second_build(cell):
        pool[cell].retire()
        _prepare(race_set, cell, pool[cell])
    outputs.check_usable(expected, cell)
    if truth:
        _verify(race_set, cell, truth)
        if needs_answers:
            reference.answers = feed.answers_from(pool[cell])
    reference.outputs = expected
    if pool.shortcuts.remember_references:
        pool.reference_outputs[cell.id] = expected
    if not is_racing and pool[cell].state is State.PREPARED:
        pool[cell].finish()


def _verify(race_set: RaceSet, cell: Cell, truth: verifying.Truth) -> None:
    """Hold a reference against the makers' answers.

    Where the reference is wrong, so is every setup that shares its inputs.
    """
    reference = race_set.state.references[cell.computation]
    try:
        verifying.verify(race_set.pool, cell, race_set.feed_of(cell), truth)
    except Failure as failure:
        if failure.status == "mismatch":
            reference.refutation = failure
        raise
    reference.truth = truth


def admit(race_set: RaceSet, cell: Cell) -> None:
    """Prepare the cell's worker and check its outputs. Raise a ``Failure`` if it may not race."""
    state = race_set.state
    worker = race_set.pool[cell]
    reference = state.references[cell.computation]
    if reference.refutation:
        raise reference.refutation
    prepared = _prepare_to_agree(race_set, cell, worker)
    if state[cell].prepare_s is None:
        _record_first_worker(race_set, cell, prepared)
    state.update(cell, log=worker.log())
    _check_outputs(state, cell, prepared["outputs"])
    if reference.outputs:
        _compare_with_twin(state, cell, reference.outputs)
    was_judged = bool(state[cell].agreement_rows) or state[cell].accuracy is not None
    if cell.id in race_set.pool.judged:
        state.update(cell, **race_set.pool.judged[cell.id])
    elif race_set.feed_of(cell).rows and not was_judged:
        _judge_answers(race_set, cell)
    if cell.setup.instances > 1:
        _admit_further_instances(race_set, cell)


def _admit_further_instances(race_set: RaceSet, cell: Cell) -> None:
    """Prepare the instances after the first, side by side, and check each one's outputs too."""
    feed = race_set.feed_of(cell)
    instances = race_set.pool.instances_of(cell)
    further = instances.workers[1:]
    for worker in further:
        worker.retire()  # or preparing might replace its process, from a thread that soon ends
        worker.start()
    with side_by_side(race_set.pool, len(further)) as threads:
        preparations = [
            threads.submit(worker.prepare, feed.timed, feed.checked, feed.calibration)
            for worker in further
        ]
        wait(preparations)
    with instances.together():
        for worker, preparation in zip(further, preparations, strict=True):
            preparation.result()  # which raises its failure
            prepared = _prepare_to_agree(race_set, cell, worker)
            _check_outputs(race_set.state, cell, prepared["outputs"])


def _check_outputs(state: RaceState, cell: Cell, found: Packed) -> None:
    """Record how far a worker's outputs are from the reference's, and raise if that is too far."""
    reference = state.references[cell.computation]
    outputs.check_usable(found, cell)
    if reference.outputs:
        distance = outputs.distance_of(found, reference.outputs, cell)
        state.keep_largest(cell, output_error=distance.error)
        state.update(cell, output_cosine=distance.cosine)
        outputs.check_alike(distance, cell, reference.cell.label)


def _prepare_to_agree(race_set: RaceSet, cell: Cell, worker: Worker) -> Prepared:
    """Prepare a worker, and once more in any other way if its outputs are not the reference's."""
    expected = race_set.state.references[cell.computation].outputs
    prepared = _prepare(race_set, cell, worker)
    if expected and not outputs.agree(prepared["outputs"], expected, cell):
        return worker.reconsider() or prepared
    return prepared


def _prepare(race_set: RaceSet, cell: Cell, worker: Worker) -> Prepared:
    """Prepare a worker of the cell, and check that it has the same model as the earlier ones."""
    feed = race_set.feed_of(cell)
    steadiness = race_set.pool.steadiness
    steadiness.digests_of_files(cell)  # which raises if the checkpoint's files have changed
    prepared = worker.prepare(feed.timed, feed.checked, feed.calibration)
    assert worker.loaded is not None
    steadiness.check(cell, worker.loaded["facts"] | prepared["facts"])
    return prepared


def _record_first_worker(race_set: RaceSet, cell: Cell, prepared: Prepared) -> None:
    """Record what only a cell's first worker can tell, since later ones find the caches warm."""
    feed = race_set.feed_of(cell)
    loaded = race_set.pool[cell].loaded
    assert loaded is not None
    digests = race_set.pool.steadiness.digests_of_files(cell)
    notes_on_inputs = feed.encoded["notes"] if feed.encoded else []
    race_set.state.update(
        cell,
        load_s=loaded["load_s"],
        prepare_s=prepared["prepare_s"],
        model_size_mb=megabytes_of(prepared["model_bytes"]),
        facts=loaded["facts"] | prepared["facts"] | digests,
        notes=(*prepared["notes"], *notes_on_inputs),
        **feed.readings,
    )
    if feed.rows:
        _record_truth(race_set.state, cell)


def _record_truth(state: RaceState, cell: Cell) -> None:
    """Record which outside code the cell's reference matched, or why there was none."""
    truth = state.references[cell.computation].truth or verifying.Truth()
    state.update(cell, verified_against=truth.name, **truth.of_the_cut)
    if not truth.lack:
        return
    if truth.lack.is_curable:
        state.add_warning(cell, f"{truth.remark[0].upper()}{truth.remark[1:]}.")
    else:
        state.add_note(cell, truth.remark)


def _compare_with_twin(state: RaceState, cell: Cell, new_outputs: Packed) -> None:
    """Record whether a module's outputs are those of its twin.

    The references of the two are compared, so that no accelerator's rounding counts as a change.
    """
    twin = twin_of(cell, state.race) if cell.workload.module else None
    old_reference = state.references.get(twin.computation) if twin else None
    if old_reference and old_reference.outputs:
        change, error = outputs.change_of(new_outputs, old_reference.outputs)
        state.update(cell, twin_outputs=change, twin_output_error=error)


def _judge_answers(race_set: RaceSet, cell: Cell) -> None:
    """Record how the cell's answers on all rows compare with the reference's and the labels."""
    state = race_set.state
    feed = race_set.feed_of(cell)
    reference = state.references[cell.computation]
    expected = reference.answers
    if not feed.encoded or not (expected or feed.classes):
        return
    if expected and cell.id == reference.cell.id:
        answers = expected
    else:
        answers = feed.answers_from(race_set.pool[cell], expected)
    head = feed.encoded["head"]
    if expected:
        class_names = feed.encoded["classes"]
        readings = agreement.agreement_of(head, feed.rows, answers, expected, class_names)
        state.update(cell, **readings)
    if HEADS[head].is_transcript:
        limit = cell.workload.new_tokens
        cut_short = sum(len(tokens) == limit for tokens in answers)
        if cut_short:
            state.add_warning(cell, _CUT_SHORT.format(limit, cut_short, len(answers)))
    if feed.classes:
        state.update(cell, **agreement.accuracy_of(feed.classes, answers, expected))

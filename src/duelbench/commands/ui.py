"""``duelbench ui [SWEEP | RUN_ID]``"""

import contextlib
import os
import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from duelbench.commands.arguments import one_sweep
from duelbench.core.results import Result
from duelbench.core.secrecy import HIDDEN, without_password
from duelbench.errors import BadInput, StoreError
from duelbench.report.render.terminal import printable
from duelbench.store import address
from duelbench.store.folder.finding import (
    SIGNPOSTS,
    folder_with_id,
    store_of,
    sweep_named,
    sweeps_here,
)
from duelbench.store.folder.ownership import write_reports
from duelbench.store.folder.sweep_folder import Sweep, open_sweep
from duelbench.store.sources import RUN_ID
from duelbench.ui import server as ui_server

if TYPE_CHECKING:
    from duelbench.store.mlflow.runs import Reader


@dataclass(frozen=True)
class _Shown:
    results: list[Result]
    links: dict[str, str]  # by their titles, from the ``#`` on


def main(options: Namespace) -> int:
    name, tracking = one_sweep(options.arguments, "ui")
    name = name and sweep_named(name)
    port = ui_server.free_port(options.port)
    # With no store named, the sweep knows which one it went to.
    sweep = _local_sweep(name) if name or not tracking.uri else None
    uri = address.resolve_uri(tracking.uri or (store_of(sweep) if sweep else None))
    if sweep:
        _import(sweep, uri, tracking.experiment)
    from duelbench.store.mlflow.runs import Reader

    reader = Reader(uri, tracking.experiment)
    if not sweep and name and RUN_ID.fullmatch(name.lower()):
        name = reader.sweep_of(name.lower())
    sweep_id = sweep.id if sweep else name or reader.latest_sweep()
    shown = _prepared(reader, sweep_id) if sweep_id else None
    if name and not shown:
        raise BadInput(
            f"{without_password(uri)} has no run of {name}. "
            "Give a sweep's folder with finished cells, which is then imported."
        )
    if uri.startswith(("http://", "https://")):
        base = without_password(uri).replace(f":{HIDDEN}@", "@")
        _print_links(base, _report_file(reader, shown.results) if shown else "", shown)
        return 0
    with ui_server.serving(uri, port) as server, contextlib.suppress(KeyboardInterrupt):
        base = f"http://{ui_server.HOST}:{port}"
        _print_links(base, base + ui_server.REPORT.format(sweep_id), shown)
        print("Press Ctrl-C to stop.", flush=True)
        raise StoreError(f"the MLflow server ended with {server.wait()}. Start it again.")
    return 0


def _local_sweep(name: str | None) -> Sweep | None:
    if name is None:
        folder = max(sweeps_here(), default=[None])[-1]
    else:
        folder = Path(name) if os.path.exists(name) else folder_with_id(name)
    return open_sweep(folder) if isinstance(folder, Path) else None


def _import(sweep: Sweep, uri: str, experiment: str | None) -> None:
    """Upload a folder that has arrived without its store. That runs nothing which it names."""
    from duelbench.store.mlflow import runs

    store = address.sqlite_path(uri)
    if (not store or os.path.exists(store)) and runs.Reader(uri).has_run_of(sweep.id):
        return
    if sweep.is_claimed() or not (contents := sweep.read()).saved:  # its driver uploads it
        return
    from duelbench.report.files import report_files
    from duelbench.sweep.runner import publish, store_opener

    print(f"Importing {sweep.folder} into {without_password(uri)}.", file=sys.stderr)
    reports = report_files(
        [cell.result for cell in contents.saved], sweep.gaps(contents), sweep.decision()
    )
    open_store = store_opener(uri, experiment or sweep.plan.tracking.experiment)
    publish(sweep, contents, reports, open_store())


def _prepared(reader: "Reader", sweep_id: str) -> _Shown | None:
    """Saves the sweep's views, which an old sweep no longer has, or never had."""
    from duelbench.store.mlflow import experiment, runs
    from duelbench.store.mlflow.links import MOST_COMPARED, Links

    found = reader.matching(runs.of_sweep(sweep_id))
    if not (cells := list(filter(runs.is_cell, found))):
        return None
    experiment_id = cells[0].info.experiment_id
    found = [run for run in found if run.info.experiment_id == experiment_id]
    results = sorted(map(runs.result_of, filter(runs.is_cell, found)), key=lambda r: r.position)
    summary = next((r.info.run_id for r in found if r.data.tags.get("kind") == "summary"), None)
    views = experiment.add_sweep(reader.client, reader.uri, experiment_id, results, summary)
    links = Links(experiment_id)
    titled = {
        f"{view.name} ({view.detail})" if view.detail else view.name: links.to_view(
            sweep_id, view.name
        )
        for view in views
    }
    titled["Runs, without a preset view" if views else "Runs"] = links.to_sweep(sweep_id)
    titled |= {"Report, inside MLflow": links.to_report(summary)} if summary else {}
    pairs = [
        one for result in results if result.rerun_of for one in (result.rerun_of, result.run_id)
    ]
    if len(compared := pairs or [result.run_id for result in results if result.timing]) > 1:
        title = "Compare" + f" the first {MOST_COMPARED}" * (len(compared) > MOST_COMPARED)
        titled[title] = links.to_comparison(compared)
    return _Shown(results, titled)


def _report_file(reader: "Reader", results: list[Result]) -> str:
    """Somebody else's server hands out a page only as a download, or inside its own frame."""
    from duelbench.report.render.page import page_of
    from duelbench.store.sources import gaps_in

    path = SIGNPOSTS / f"{results[0].sweep}.html"
    try:
        page = page_of(results, None, gaps_in(results), reader.decision_of(results[0].sweep)).html
        write_reports(Path(), {str(path): page})
    except (BadInput, StoreError) as error:
        print(f"The report was not saved as a page of its own: {error}", file=sys.stderr)
        return ""
    return path.absolute().as_uri()


def _print_links(base: str, report: str, shown: _Shown | None) -> None:
    links = {"MLflow": base}
    if shown:
        links = {"Report": report} if report else {}
        links |= {title: f"{base.rstrip('/')}/{link}" for title, link in shown.links.items()}
    print(printable("\n".join(f"{title}: {link}" for title, link in links.items())), flush=True)

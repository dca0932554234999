"""Show a sweep in MLflow: find it, print its links, and start a server if the store is none.

MLflow takes seconds to import, so that waits until the command has been found to be right.
"""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from duelbench.core.keys import Tracking
from duelbench.core.results import Result
from duelbench.core.secrecy import HIDDEN, without_password
from duelbench.errors import BadInput, StoreError
from duelbench.report.render.printable import printable
from duelbench.store import address
from duelbench.store.folder import finding
from duelbench.store.folder.ownership import write_reports
from duelbench.store.folder.sweep_folder import Sweep, open_sweep
from duelbench.store.sources import RUN_ID, gaps_in
from duelbench.ui import server

if TYPE_CHECKING:
    from duelbench.store.mlflow.runs import Reader
    from duelbench.ui.linking import LinkedSweep


def show(name: str | None, tracking: Tracking, given_port: int | None) -> None:
    """Show the named sweep, or else the latest. A server that this starts runs until Ctrl-C.

    ``name`` is a folder, a sweep's id or a run's id.
    """
    if name:
        name = finding.sweep_named(name)
    port = server.free_port(given_port)
    sweep = _local_sweep(name, tracking)
    uri = _store_for(sweep, tracking)
    if sweep:
        _import_if_missing(sweep, uri, tracking.experiment)

    from duelbench.store.mlflow.runs import Reader
    from duelbench.ui.linking import link_sweep

    reader = Reader(uri, tracking.experiment)
    if not sweep and name and RUN_ID.fullmatch(name.lower()):
        name = reader.sweep_of(name.lower())
    sweep_id = sweep.id if sweep else name or reader.latest_sweep()
    linked = link_sweep(reader, sweep_id) if sweep_id else None
    if name and not linked:
        raise BadInput(
            f"{without_password(uri)} has no run of {name}. "
            "Give a sweep's folder with finished cells, which is then imported."
        )
    if uri.startswith(("http://", "https://")):
        _show_on_the_stores_server(reader, linked)
    else:
        _show_on_our_server(uri, port, linked)


def _local_sweep(name: str | None, tracking: Tracking) -> Sweep | None:
    """Return the sweep that is meant, if its folder is here."""
    if not name and tracking.uri:
        return None  # the named store's latest sweep is meant
    folder: Path | None
    if name is None:
        folder = finding.latest_folder()
    elif os.path.exists(name):
        folder = Path(name)
    else:
        folder = finding.folder_with_id(name)
    return open_sweep(folder) if folder else None


def _store_for(sweep: Sweep | None, tracking: Tracking) -> str:
    """Return the named store, or else the one that the sweep went to, or else the default."""
    if sweep and not tracking.uri:
        return address.resolve_uri(finding.store_of(sweep))
    return address.resolve_uri(tracking.uri)


def _import_if_missing(sweep: Sweep, uri: str, experiment: str | None) -> None:
    """Upload a folder that has arrived without its store. That runs nothing which it names."""
    if _is_in_store(sweep, uri):
        return
    if sweep.is_claimed():  # its driver uploads it
        return
    contents = sweep.read()
    if not contents.saved:
        return

    from duelbench.report.files import report_files
    from duelbench.sweep.runner import publish, store_opener

    print(f"Importing {sweep.folder} into {without_password(uri)}.", file=sys.stderr)
    results = [cell.result for cell in contents.saved]
    reports = report_files(results, sweep.gaps(contents), sweep.decision())
    open_store = store_opener(uri, experiment or sweep.plan.tracking.experiment)
    publish(sweep, contents, reports, open_store())


def _is_in_store(sweep: Sweep, uri: str) -> bool:
    from duelbench.store.mlflow.runs import Reader

    path = address.sqlite_path(uri)
    if path and not os.path.exists(path):
        return False
    return Reader(uri).has_run_of(sweep.id)


def _show_on_the_stores_server(reader: "Reader", linked: "LinkedSweep | None") -> None:
    base_url = without_password(reader.uri).replace(f":{HIDDEN}@", "@")
    report_url = _save_report(reader, linked.results) if linked else None
    _print_links(base_url, report_url, linked)


def _show_on_our_server(uri: str, port: int, linked: "LinkedSweep | None") -> None:
    base_url = f"http://{server.HOST}:{port}"
    report_url = base_url + server.REPORT.format(linked.id) if linked else None
    with server.serving(uri, port) as process, contextlib.suppress(KeyboardInterrupt):
        _print_links(base_url, report_url, linked)
        print("Press Ctrl-C to stop.", flush=True)
        exit_code = process.wait()
        raise StoreError(f"the MLflow server ended with {exit_code}. Start it again.")


def _save_report(reader: "Reader", results: list[Result]) -> str | None:
    """Save the report as a file, and return its address. Return None if that fails.

    Somebody else's server hands out a page only as a download, or inside its own frame.
    """
    from duelbench.report.render.page import page_of

    sweep_id = results[0].sweep
    path = finding.SIGNPOSTS / f"{sweep_id}.html"
    try:
        page = page_of(results, None, gaps_in(results), reader.decision_of(sweep_id))
        write_reports(Path(), {str(path): page.html})
    except (BadInput, StoreError) as error:
        print(f"The report was not saved as a page of its own: {error}", file=sys.stderr)
        return None
    return path.absolute().as_uri()


def _print_links(base_url: str, report_url: str | None, linked: "LinkedSweep | None") -> None:
    """Print the sweep's links, or only the server's address if there is no sweep."""
    urls = {"Report": report_url} if report_url else {}
    if linked:
        urls |= {title: f"{base_url.rstrip('/')}/{link}" for title, link in linked.links.items()}
    else:
        urls["MLflow"] = base_url
    print(printable("\n".join(f"{title}: {url}" for title, url in urls.items())), flush=True)

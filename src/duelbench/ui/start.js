// Runs before MLflow's own script. A later MLflow that knows none of these names is not harmed.
function prepare(usualTable, heading) {
  localStorage["mlflow.workflowType_v1"] = '"machine_learning"';
  // The assistant's panel would open by itself, and cover the figures.
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
  keepViews();
  offerColumns(usualTable);
  addEventListener("popstate", () => offerColumns(usualTable));
  showLinksOfTheSweep(heading);
}

// Return the parts of an address in MLflow's UI.
function parsed(hash = location.hash) {
  const [path, search] = hash.split("?");
  const experiment = path.match(/^#\/experiments\/(\d+)/)?.[1];
  const query = new URLSearchParams(search);
  const sweepOfView = query.get("viewStateShareKey")?.match(/^duelbench-([\w-]+)\./)?.[1];
  return {path, experiment, query, sweepOfView};
}

// MLflow applies a view only to an address without a search, and then adds the view's search to it.
// So a reload, or the way back from a run, would lose the columns. Here the address loses its search
// first. Once the view is applied it gets it back, since the user may have changed it.
function keepViews() {
  const replace = history.replaceState.bind(history);
  let hashWithSearch = null;
  let isRestoring = false;

  function stripSearch() {
    if (isRestoring) return;
    const {path, query, sweepOfView} = parsed();
    hashWithSearch = sweepOfView && query.has("searchFilter") ? location.hash : null;
    if (hashWithSearch) {
      const kept = ["viewStateShareKey", "compareRunsMode", "workflowType"];
      const bare = new URLSearchParams([...query].filter(([name]) => kept.includes(name)));
      replace(history.state, "", `${path}?${bare}`);
    }
  }

  function restore(hash) {
    if (hash === location.hash) return;
    replace(history.state, "", hash);
    isRestoring = true;
    dispatchEvent(new PopStateEvent("popstate", {state: history.state}));
    isRestoring = false;
  }

  history.replaceState = (...given) => {
    replace(...given);
    if (hashWithSearch && parsed().query.has("searchFilter")) {
      const isSameSweep = parsed().sweepOfView === parsed(hashWithSearch).sweepOfView;
      if (isSameSweep) setTimeout(restore, 0, hashWithSearch);
      hashWithSearch = null;
    }
  };
  stripSearch();
  addEventListener("popstate", stripSearch);
}

// Without a view, the list of runs has the user's own columns, or else these.
function offerColumns(usualTable) {
  const {experiment} = parsed();
  if (!experiment) return;
  const key = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
  const state = localStorage[key] ?? "{}";
  const hasChosenColumns = /(metrics|params)\.`/.test(state);
  if (!hasChosenColumns) {
    localStorage[key] = JSON.stringify({...JSON.parse(state), ...usualTable});
  }
}

// The description is the whole experiment's. This begins it with the links of the sweep on show.
function showLinksOfTheSweep(heading) {
  const line = document.createElement("p");
  let shownSweep;

  async function fill(experiment, sweep) {
    const answer = await fetch(`/duelbench/${sweep}/links/${experiment}`);
    const links = answer.ok ? await answer.json() : [];
    if (sweep !== shownSweep) return;
    const parts = links.flatMap(([textContent, href], index) => [
      index > 0 ? ", " : `Sweep ${sweep}: `,
      Object.assign(document.createElement("a"), {textContent, href}),
    ]);
    line.replaceChildren(...parts);
  }

  function update() {
    const {experiment, query, sweepOfView} = parsed();
    const searched = query.get("searchFilter")?.match(/tags\.sweep = '([\w-]+)'/)?.[1];
    const sweep = experiment ? (searched ?? sweepOfView) : undefined;
    if (sweep !== shownSweep) {
      shownSweep = sweep;
      line.replaceChildren();
      if (sweep) fill(experiment, sweep);
    }
    if (!sweep) {
      line.remove();
    } else if (!line.isConnected) {
      const paragraphs = [...document.getElementsByTagName("p")];
      const headingLine = paragraphs.find(paragraph => paragraph.textContent === heading);
      headingLine?.parentElement.prepend(line);
    }
  }

  new MutationObserver(update).observe(document, {childList: true, subtree: true});
}

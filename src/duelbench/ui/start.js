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

function place(hash = location.hash) {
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
  let whole = null;
  let isRestoring = false;

  function strip() {
    if (isRestoring) return;
    const {path, query, sweepOfView} = place();
    whole = sweepOfView && query.has("searchFilter") ? location.hash : null;
    if (whole) {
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
    if (whole && place().query.has("searchFilter")) {
      if (place().sweepOfView === place(whole).sweepOfView) setTimeout(restore, 0, whole);
      whole = null;
    }
  };
  strip();
  addEventListener("popstate", strip);
}

// Without a view, the list of runs has the user's own columns, or else these.
function offerColumns(usualTable) {
  const {experiment} = place();
  const own = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
  if (experiment && !/(metrics|params)\.`/.test(localStorage[own] ?? "")) {
    localStorage[own] = JSON.stringify({...JSON.parse(localStorage[own] ?? "{}"), ...usualTable});
  }
}

// The description is the whole experiment's. This begins it with the links of the sweep on show.
function showLinksOfTheSweep(heading) {
  const line = document.createElement("p");
  let shown;

  async function fill(experiment, sweep) {
    const answer = await fetch(`/duelbench/${sweep}/links/${experiment}`);
    const links = answer.ok ? await answer.json() : [];
    if (sweep !== shown) return;
    const parts = links.flatMap(([textContent, href], at) => [
      at ? ", " : `Sweep ${sweep}: `,
      Object.assign(document.createElement("a"), {textContent, href}),
    ]);
    line.replaceChildren(...parts);
  }

  function update() {
    const {experiment, query, sweepOfView} = place();
    const searched = query.get("searchFilter")?.match(/tags\.sweep = '([\w-]+)'/)?.[1];
    const sweep = experiment && (searched ?? sweepOfView);
    if (sweep !== shown) {
      shown = sweep;
      line.replaceChildren();
      if (sweep) fill(experiment, sweep);
    }
    if (!sweep) {
      line.remove();
    } else if (!line.isConnected) {
      const paragraphs = [...document.getElementsByTagName("p")];
      paragraphs.find(one => one.textContent === heading)?.parentElement.prepend(line);
    }
  }

  new MutationObserver(update).observe(document, {childList: true, subtree: true});
}

// Runs before MLflow's own script. A later MLflow that knows none of these names is not harmed.
function prepare(usualTable, colours) {
  localStorage["mlflow.workflowType_v1"] = '"machine_learning"';
  // The assistant's panel would open by itself, and cover the figures.
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
  // A chart's lines get the report's colours, unless the user has picked others.
  const lines = Object.entries(colours).map(([setup, colour]) => [`tag.setup.${setup}`, colour]);
  const picked = JSON.parse(localStorage.experimentRunColors ?? "{}");
  localStorage.experimentRunColors = JSON.stringify({...Object.fromEntries(lines), ...picked});

  // MLflow drops a view on a reload, and on the way back from a run.
  function keepView() {
    const [path, search] = location.hash.split("?");
    const experiment = path.match(/^#\/experiments\/(\d+)/)?.[1];
    const query = new URLSearchParams(search);
    const view = query.get("viewStateShareKey");
    if (view?.startsWith("duelbench-") && !view.endsWith(".runs")) {
      const kept = ["viewStateShareKey", "compareRunsMode", "workflowType"];
      const bare = new URLSearchParams([...query].filter(([name]) => kept.includes(name)));
      history.replaceState(history.state, "", `${path}?${bare}`);
    }
    // The list of runs keeps its filter, and falls back on the user's own columns, or else on these.
    const own = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
    if (experiment && !/(metrics|params)\.`/.test(localStorage[own] ?? "")) {
      localStorage[own] = JSON.stringify({...JSON.parse(localStorage[own] ?? "{}"), ...usualTable});
    }
  }
  keepView();
  addEventListener("popstate", keepView);
}

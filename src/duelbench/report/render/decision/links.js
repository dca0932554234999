// The page is read from its folder, as a copy, from `duelbench ui`, or in the frame of MLflow's viewer.
const ownPath = document.currentScript.dataset.ownPath;
const isFramed = top !== self;
const isInItsFolder = location.protocol === "file:" && location.pathname.endsWith(ownPath);
const isServedByUi = location.protocol === "http:" && location.pathname.startsWith("/duelbench/");

// Where the decision's own page cannot be reached, the link leads to the copy at the end of this one.
const toDecision = document.querySelector("#to-decision");
if (toDecision && !isInItsFolder) {
  const sweep = encodeURIComponent(toDecision.dataset.sweep);
  toDecision.setAttribute("href", isServedByUi && sweep ? `../${sweep}/report.html` : "#decision");
}
if (!isInItsFolder) document.querySelector("#to-output")?.removeAttribute("href");

const toModel = document.querySelector("#to-model");
if (toModel && (isFramed || isServedByUi)) {
  // The frame's own address is "blob:" followed by the server's.
  if (toModel.dataset.local) toModel.href = `${new URL(location.href).origin}/${toModel.hash}`;
  const hint = document.querySelector("#model-hint");
  hint.textContent = isFramed ? `MLflow's viewer follows no links, so open this in a new tab: ${toModel.href}` : "";
  if (isFramed) toModel.removeAttribute("href");
}

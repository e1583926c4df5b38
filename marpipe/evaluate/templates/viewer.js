// The viewer's controls.
const { scenes } = report.viewer;
const modeInput = (selector) => document.querySelector(`#modes input${selector}`);
const chosenRows = () => [...byId("variants").querySelectorAll(":checked")].map((input) => scene.rows[input.value]);
const anyRowHas = (...names) => scene.rows.some((row) => names.some((name) => name in row.layers));
const isUnsure = (row) => "uncertainty" in row.layers || "view_uncertainty" in row.layers;
const scalesInUse = () => [...new Set(panes.map(({ content }) => content.scale))];
const placeName = (axis) =>
  axis === VIEWS ? `view ${scene.detector.views[position[axis]]}` : `${"zyx"[axis]} = ${millimetres(axis).toFixed(1)} mm`;

let sliders = [];
let loads = 0; // so that a slow load does not draw over a later one

function makeWindowControl(scale) {
  const [level, width] = ["level", "width"].map((name) =>
    make("input", { type: "number", step: "any", autocomplete: "off", ariaLabel: `${scale.name}: ${name}` }),
  );
  const [low, high] = [make("span", {}), make("span", {})];
  const stops = scale.colors.filter((_, at) => at % 17 === 0).map((color) => `rgb(${color})`);
  const bar = make("i", { className: "bar", style: `background: linear-gradient(to right, ${stops})` });
  const inputs = [make("label", {}, "Level ", level), make("label", {}, "Width ", width)];
  const element = make("div", { className: "legend" }, make("b", {}, scale.name), ...inputs, low, bar, high);
  element.oninput = () => {
    if (Number.isFinite(level.valueAsNumber) && width.valueAsNumber > 0) setWindow(scale, level.valueAsNumber, width.valueAsNumber);
    draw();
  };
  const update = () => {
    if (document.activeElement !== level) level.value = rounded((scale.low + scale.high) / 2, scale);
    if (document.activeElement !== width) width.value = rounded(scale.high - scale.low, scale);
    [low.textContent, high.textContent] = [scale.low, `${scale.high} ${scale.unit}`];
  };
  return { element, update };
}

function draw() {
  sliders.forEach(({ input, place }, axis) => {
    input.value = position[axis];
    input.ariaValueText = place.value = placeName(axis);
  });
  for (const scale of scalesInUse()) scale.control.update();
  byId("magnification").value = `${zoom().toFixed(1)}x`;
  panes.forEach(drawPane);
  drawReadouts();
}

function describeColors(mode) {
  const sentences = [
    mode === "difference" && "Differences are the variant minus the twin. Grey is not scored.",
    mode === "uncertainty" &&
      "SD is the predicted standard deviation of a line integral; in slices, its mean over a voxel's rays. " +
      "Where it is bright, do not trust the anatomy.",
    anyRowHas("trace") && "In the views, amber outlines the trace that was filled.",
    anyRowHas("trace") && (anyRowHas("true_trace") ? "Magenta is true trace that it missed." : "Check that it covers the metal in each."),
    anyRowHas("outline") && "In the slices, amber outlines what was taken for metal.",
  ];
  return sentences.filter(Boolean).join(" ");
}

function makeRow(row, mode) {
  const note = mode === "uncertainty" && row.against !== null && !row.subtracts && !isUnsure(row) ? "predicts no uncertainty" : row.note;
  return [
    make("h3", { className: "row-name" }, row.name, make("small", {}, note)),
    make("div", { className: "panes" }, ...axesOfScene().map((axis) => makePane(row, axis))),
  ];
}

async function showRows() {
  const [load, rows, mode] = [++loads, chosenRows(), modeInput(":checked").value];
  const keys = rows.flatMap((row) => [row, scene.rows[row.against] ?? row]).flatMap((row) => Object.values(row.layers));
  byId("status").textContent = "Loading…";
  const failure = await Promise.all(keys.map((key) => loadLayer(key, scene.file))).then(() => null, (error) => error);
  if (load !== loads) return;
  byId("status").textContent = failure?.message ?? "";
  panes = [];
  byId("rows").replaceChildren(...(failure ? [] : rows).flatMap((row) => makeRow(row, mode)));
  for (const pane of panes) pane.content = content(scene, pane.row, pane.axis, mode, byId("metal").checked);
  byId("windows").replaceChildren(...scalesInUse().map((scale) => (scale.control ??= makeWindowControl(scale)).element));
  byId("key").textContent = describeColors(mode);
  byId("save").disabled = !panes.length;
  draw();
}

function makeSlider(axis) {
  const input = make("input", { type: "range", max: lengthOf(axis) - 1, ariaLabel: PLANES[axis], autocomplete: "off" });
  input.oninput = () => {
    moveTo(axis, input.valueAsNumber);
    follow();
    draw();
  };
  return { input, place: make("output", {}) };
}

/** The rows that were chosen stay so, and `added` joins them. */
function openScene(next, added) {
  const before = scene ? chosenRows().map(({ name }) => name) : [];
  const names = next.rows.some(({ name, against }) => against !== null && before.includes(name)) ? before : next.opening;
  if (next !== scene) {
    forgetLayers();
    panes = [];
    byId("rows").replaceChildren();
    [scene, pointer, position] = [next, null, [...next.start, next.detector?.start]];
  }
  byId("case").selectedIndex = scenes.indexOf(scene);
  history.replaceState({ scene: scenes.indexOf(scene) }, "");
  const chips = scene.rows.map(({ name }, value) => {
    const checked = name === added || names.includes(name);
    return make("label", {}, make("input", { type: "checkbox", value, checked, autocomplete: "off" }), name);
  });
  byId("variants").replaceChildren(...chips);
  sliders = axesOfScene().map(makeSlider);
  byId("planes").replaceChildren(
    ...sliders.map(({ input, place }, axis) => make("div", {}, make("label", {}, PLANES[axis], place), input)),
  );
  const offer = (input, possible) => (input.parentElement.hidden = input.disabled = !possible);
  offer(byId("trace"), anyRowHas("trace", "outline"));
  offer(byId("metal"), anyRowHas("fill"));
  offer(modeInput("[value=difference]"), anyRowHas("scored"));
  offer(modeInput("[value=uncertainty]"), scene.rows.some(isUnsure));
  if (modeInput(":checked").disabled) modeInput("").checked = true;
  scales.grey[1].high = scene.detector?.peak;
  byId("kept").textContent = scene.extent;
  follow();
  return showRows();
}

function applyPreset({ dataset: { low, high } }) {
  if (low) Object.assign(scales.grey[0], { low: +low, high: +high });
}

function start() {
  byId("case").append(...scenes.map(({ name, role }) => make("option", {}, role ? `${name} (${role})` : name)));
  byId("case-choice").hidden = scenes.length === 1;
  byId("case").onchange = () => openScene(scenes[byId("case").selectedIndex]);
  byId("variants").onchange = byId("metal").onchange = showRows;
  byId("trace").onchange = byId("crosshair").onchange = draw;
  byId("save").onclick = savePicture;
  byId("zoom").oninput = () => {
    follow();
    draw();
  };
  // A click, and not a change, so that a preset can be had again after its window was moved.
  byId("modes").onclick = ({ target }) => {
    if (target.name !== "mode") return;
    applyPreset(target);
    if (target.value === "uncertainty" && !chosenRows().some(isUnsure)) {
      byId("variants").querySelectorAll("input")[scene.rows.findIndex(isUnsure)].checked = true;
    }
    showRows();
  };
  for (const link of document.querySelectorAll("a[data-case]")) {
    const { case: name, variant } = link.dataset;
    const target = scenes.find((it) => it.case === name && it.rows.some((row) => row.name === variant));
    if (!target) link.removeAttribute("href");
    link.onclick = (event) => {
      event.preventDefault(); // a new entry in the history would forget the case
      if (!target) return;
      openScene(target, variant).then(() => byId("viewer").scrollIntoView());
    };
  }
  applyPreset(modeInput(":checked"));
  openScene(scenes[history.state?.scene] ?? scenes.find((it) => it.case === report.viewer.opening));
  addEventListener("resize", draw);
  addEventListener("pageshow", ({ persisted }) => persisted && showRows()); // a hidden page may lose its canvases
}

start();

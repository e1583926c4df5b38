// The viewer's controls and panes. Names from a user's files enter the page as text nodes only.
const PLANES = ["Axial", "Coronal", "Sagittal", "Projection"];
const ROW_AND_COLUMN_AXES = [[1, 2], [0, 2], [0, 1]];
const ZOOM = 2.5;
const byId = (id) => document.getElementById(id);
const modeInput = (selector) => document.querySelector(`#modes input${selector}`);

let scene, stacks, sliders, panes, zoomCentre;
let pointer = null; // the pixel under the pointer, which every row reads out

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const pictureOf = (axis) => stacks[axis][sliders[axis].input.valueAsNumber];
const crosshairVoxel = () => [0, 1, 2].map((axis) => pictureOf(axis).position);
const millimetres = (voxel, axis) => scene.first_voxel_mm[axis] + voxel * scene.spacing_mm[axis];
const nameOf = (variant) => (variant === TWIN ? "metal-free twin" : scene.variants[variant].name);
const ownersOf = (layer) =>
  scene.stacks.flatMap(({ layers }) => layers.filter(([, name]) => name === layer).map(([owner]) => owner));

/** The row and column at which a voxel appears in a stack's picture. */
function pixelOf(voxel, axis) {
  if (axis !== VIEWS) return ROW_AND_COLUMN_AXES[axis].map((along) => voxel[along]);
  const point = [...voxel.map(millimetres).reverse(), 1];
  const matrix = scene.detector.matrices[pictureOf(axis).level];
  const [column, row, w] = matrix.map((line) => line.reduce((sum, entry, at) => sum + entry * point[at], 0));
  return [row / w, column / w];
}

/** The map from a picture's (column, row) to the canvas. The three planes share one scale. */
function placement({ canvas, axis }) {
  const pixelMm = (of) => (of === VIEWS ? scene.detector.pixel_mm : ROW_AND_COLUMN_AXES[of].map((i) => scene.spacing_mm[i]));
  const fits = (axis === VIEWS ? [VIEWS] : [0, 1, 2]).flatMap((of) =>
    [canvas.height, canvas.width].map((side, i) => side / (scene.stacks[of].shape[i] * pixelMm(of)[i])),
  );
  const perMm = Math.min(...fits) * (zoomCentre ? ZOOM : 1);
  const [row, column] = zoomCentre ? pixelOf(zoomCentre, axis) : scene.stacks[axis].shape.map((size) => (size - 1) / 2);
  const rowsRise = axis === VIEWS ? scene.detector.rows_rise : axis > 0;
  return new DOMMatrix()
    .translate(canvas.width / 2, canvas.height / 2)
    .scale(perMm * pixelMm(axis)[1], perMm * pixelMm(axis)[0] * (rowsRise ? -1 : 1))
    .translate(-column, -row);
}

/** The twin has no difference and no uncertainty, so there it shows the anatomy. */
function modeOf({ variant }) {
  const mode = modeInput(":checked").value;
  return variant === TWIN && mode !== "soft" ? "bone" : mode;
}

function drawPane(pane) {
  const { canvas, axis, variant } = pane;
  const picture = pictureOf(axis);
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  pane.read = reader(scene, picture, variant, modeOf(pane), byId("metal").checked);
  const traces = byId("trace").checked ? picture.layers[variant] : {};
  const context = canvas.getContext("2d");
  const toCanvas = placement(pane);
  context.setTransform(toCanvas);
  const image = paint(picture, pane.read, scaleOf(scene, axis, modeOf(pane)), traces);
  context.drawImage(image, -0.5, -0.5, image.width * picture.binning, image.height * picture.binning);
  context.resetTransform();
  if (!byId("crosshair").checked) return;
  const [row, column] = pixelOf(crosshairVoxel(), axis);
  const { x, y } = toCanvas.transformPoint({ x: column, y: row });
  const gap = 12 * devicePixelRatio;
  Object.assign(context, { strokeStyle: "#4fd0ffb0", lineWidth: devicePixelRatio });
  context.stroke(new Path2D(`M0 ${y}H${x - gap}m${2 * gap} 0H${canvas.width}M${x} 0V${y - gap}m0 ${2 * gap}V${canvas.height}`));
}

function drawReadouts() {
  for (const pane of panes) {
    const value = pointer?.axis === pane.axis ? pane.read(pointer.index) : NaN;
    const { unit } = scaleOf(scene, pane.axis, modeOf(pane));
    pane.readout.value = Number.isNaN(value) ? "" : `${unit === "HU" ? Math.round(value) : value.toFixed(3)} ${unit}`;
  }
}

function draw() {
  sliders.forEach(({ place, legend }, axis) => {
    const { position } = pictureOf(axis);
    place.value = axis === VIEWS ? `view ${position}` : `${"zyx"[axis]} = ${millimetres(position, axis).toFixed(1)} mm`;
    const { low, high, unit, colors } = scaleOf(scene, axis, modeInput(":checked").value);
    const stops = colors.filter((_, level) => level % 17 === 0).map((color) => `rgb(${color})`);
    legend.replaceChildren(`${low}`, make("i", { style: `background: linear-gradient(to right, ${stops})` }), `${high} ${unit}`);
  });
  const keys = {
    difference: "Differences are the variant minus the twin. Grey is not scored.",
    uncertainty: "SD is the predicted standard deviation of a line integral; in slices, its mean over a voxel's rays. " +
      "Where it is bright, do not trust the anatomy.",
  };
  const traceKey = ownersOf("trace").length ? "Amber outlines the trace that was filled; magenta is true trace that it missed." : "";
  byId("key").textContent = `${keys[modeInput(":checked").value] ?? ""} ${traceKey}`;
  panes.forEach(drawPane);
  drawReadouts();
}

function point(pane, event) {
  const onCanvas = { x: event.offsetX * devicePixelRatio, y: event.offsetY * devicePixelRatio };
  const { x, y } = placement(pane).inverse().transformPoint(onCanvas);
  const { rows, columns, binning } = pictureOf(pane.axis);
  const [row, column] = [y, x].map((place) => Math.floor((place + 0.5) / binning));
  const inside = row >= 0 && row < rows && column >= 0 && column < columns;
  pointer = inside ? { axis: pane.axis, index: row * columns + column } : null;
  if (event.buttons !== 1 || pane.axis === VIEWS) return drawReadouts();
  ROW_AND_COLUMN_AXES[pane.axis].forEach((axis, i) => {
    const distances = stacks[axis].map(({ position }) => Math.abs(position - [y, x][i]));
    sliders[axis].input.value = distances.indexOf(Math.min(...distances));
  });
  draw();
}

function step(axis, by, event) {
  event.preventDefault();
  sliders[axis].input.valueAsNumber += by;
  draw();
}

function makePane(variant, axis) {
  const canvas = make("canvas", { tabIndex: 0, role: "img", ariaLabel: `${nameOf(variant)}: ${PLANES[axis]}` });
  const pane = { variant, axis, canvas, readout: make("output", { ariaLive: "off" }) };
  canvas.onpointerdown = canvas.onpointermove = (event) => point(pane, event);
  canvas.onpointerleave = () => {
    canvas.blur();
    pointer = null;
    drawReadouts();
  };
  // The wheel scrolls the page until a pane is clicked.
  canvas.onwheel = (event) => void (document.activeElement === canvas && step(axis, -Math.sign(event.deltaY), event));
  canvas.onkeydown = (event) => {
    const by = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 }[event.key];
    if (by) step(axis, by, event);
  };
  panes.push(pane);
  return make("div", { className: "pane" }, canvas, pane.readout);
}

const chosenVariants = () => [...byId("variants").querySelectorAll(":checked")].map((input) => +input.value);

function makeRows() {
  panes = [];
  const rows = chosenVariants().flatMap((variant) => {
    const error = variant === TWIN ? "" : `Error near metal ${scene.variants[variant].rmse_hu.toFixed(1)} HU`;
    const blank = modeOf({ variant }) === "uncertainty" && !ownersOf("uncertainty").includes(variant);
    return [
      make("h3", { className: "row-name" }, nameOf(variant), make("small", {}, blank ? "predicts no uncertainty" : error)),
      make("div", { className: "panes" }, ...stacks.map((_, axis) => makePane(variant, axis))),
    ];
  });
  byId("rows").replaceChildren(...rows);
  draw();
}

/** The headline's variants and the best one; if that is one alone, the worst too. */
function openingNames() {
  const ranked = scene.variants.toSorted((a, b) => a.rmse_hu - b.rmse_hu).map(({ name }) => name);
  const names = ranked.filter((name) => data.headline.includes(name));
  return [nameOf(TWIN), ...(names.length > 1 ? names : [ranked[0], names[0] ?? ranked.at(-1)])];
}

async function openCase() {
  const next = data.scenes[byId("case").selectedIndex];
  const unpacked = await unpack(next);
  if (next !== data.scenes[byId("case").selectedIndex]) return;
  const before = scene ? chosenVariants().map(nameOf) : [];
  [scene, stacks, pointer] = [next, unpacked, null];
  const names = scene.variants.some(({ name }) => before.includes(name)) ? before : openingNames();
  const chips = [...scene.variants.keys(), TWIN].map((variant) => {
    const checked = names.includes(nameOf(variant));
    return make("label", {}, make("input", { type: "checkbox", value: variant, checked }), nameOf(variant));
  });
  byId("variants").replaceChildren(...chips);
  sliders = stacks.map((pictures, axis) => {
    const range = { type: "range", max: pictures.length - 1, value: pictures.findIndex(({ level }) => level === 0) };
    const input = make("input", { ...range, ariaLabel: PLANES[axis], disabled: pictures.length === 1 });
    return { input, place: make("output", {}), legend: make("div", { className: "legend" }) };
  });
  byId("planes").replaceChildren(
    ...sliders.map(({ input, place, legend }, axis) => make("div", {}, make("label", {}, PLANES[axis], place), input, legend)),
  );
  byId("trace").disabled = !ownersOf("trace").length;
  modeInput("[value=uncertainty]").disabled = !ownersOf("uncertainty").length;
  if (modeInput(":checked").disabled) modeInput("").checked = true;
  const dropped = data.left_out ? ` To keep the file small, ${data.left_out} easier cases are left out.` : "";
  const [axial, coronal, sagittal] = stacks.map(({ length }) => length);
  const resolution = scene.stacks[0].binning > 1 ? "averaged over 2 x 2 pixels" : "at full resolution";
  byId("kept").textContent =
    `This case has ${axial} axial, ${coronal} coronal and ${sagittal} sagittal slices, ${resolution}. The crosshair snaps to them.${dropped}`;
  zoomCentre = byId("zoom").checked && crosshairVoxel();
  makeRows();
}

function start() {
  const roles = { [data.median]: "median", [data.hardest]: "hardest" };
  const options = data.scenes.map(({ name }) => {
    const role = Object.hasOwn(roles, name) ? ` (${roles[name]})` : "";
    return make("option", { selected: name === data.opening }, name + role);
  });
  byId("case").append(...options);
  byId("case-choice").hidden = options.length === 1;
  byId("case").onchange = openCase;
  byId("variants").onchange = makeRows;
  byId("planes").oninput = byId("metal").onchange = byId("trace").onchange = byId("crosshair").onchange = draw;
  byId("zoom").onchange = () => {
    zoomCentre = byId("zoom").checked && crosshairVoxel();
    draw();
  };
  byId("modes").onchange = ({ target }) => {
    const unsure = ownersOf("uncertainty");
    if (target.value === "uncertainty" && !chosenVariants().some((variant) => unsure.includes(variant))) {
      byId("variants").querySelectorAll("input")[unsure[0]].checked = true;
    }
    makeRows();
  };
  openCase().then(() => addEventListener("resize", draw));
}

if (data.scenes.length) start();
else byId("viewer").lastElementChild.replaceChildren("No slice fits into this report. Raise write_report's largest_mb.");

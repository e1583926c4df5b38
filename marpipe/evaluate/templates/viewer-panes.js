// One pane: where its picture lies, how it is drawn, and what the mouse and the keys do in it.
const PLANES = ["Axial", "Coronal", "Sagittal", "Projection"];
const OUTLINE_COLOR = "#ffb020";
const ZOOM_STEP = 1.25;
const WINDOW_DRAG_PIXELS = 200; // of dragging, to move the level by one width

let scene;
let panes = [];
let position; // the crosshair's z, y and x, and the view
let centres = []; // for each axis, the row and column in the middle of its panes
let pointer = null; // the pixel under the mouse, which every row reads out in place of the crosshair's

const zoom = () => 2 ** byId("zoom").valueAsNumber;
const lengthOf = (axis) => (axis === VIEWS ? scene.detector.shape[0] : scene.grid.shape[axis]);
const axesOfScene = () => (scene.detector ? [0, 1, 2, VIEWS] : [0, 1, 2]);
const cutOf = (axis) => cut(scene, axis, position[axis]);
const millimetres = (axis) => scene.grid.first_voxel_mm[axis] + position[axis] * scene.grid.spacing_mm[axis];
const pixelMm = (axis) => (axis === VIEWS ? scene.detector.pixel_mm : ROW_AND_COLUMN_AXES[axis].map((i) => scene.grid.spacing_mm[i]));
const rowsRise = (axis) => (axis === VIEWS ? scene.detector.rows_rise : axis > 0);

/** The crosshair's row and column in an axis's picture. */
function crosshairIn(axis) {
  if (axis !== VIEWS) return ROW_AND_COLUMN_AXES[axis].map((along) => position[along]);
  const point = [...[2, 1, 0].map(millimetres), 1];
  const matrix = scene.detector.matrices[position[VIEWS]];
  const [column, row, w] = matrix.map((line) => line.reduce((sum, entry, at) => sum + entry * point[at], 0));
  return [row / w, column / w];
}

/** Zoomed panes follow the crosshair, but for the one that the mouse is dragging it in. */
function follow(held) {
  for (const axis of axesOfScene().filter((axis) => axis !== held)) {
    const { rows, columns } = cutOf(axis);
    centres[axis] = zoom() > 1 ? crosshairIn(axis) : [(rows - 1) / 2, (columns - 1) / 2];
  }
}

function moveTo(axis, place) {
  position[axis] = Math.min(lengthOf(axis) - 1, Math.max(0, Math.round(place)));
}

/** The map from a picture's (column, row) to the canvas. The three planes share one scale. */
function placement({ canvas, axis }) {
  const fits = (axis === VIEWS ? [VIEWS] : [0, 1, 2]).flatMap((of) => [
    canvas.height / (cutOf(of).rows * pixelMm(of)[0]),
    canvas.width / (cutOf(of).columns * pixelMm(of)[1]),
  ]);
  const perMm = Math.min(...fits) * zoom();
  return new DOMMatrix()
    .translate(canvas.width / 2, canvas.height / 2)
    .scale(perMm * pixelMm(axis)[1], perMm * pixelMm(axis)[0] * (rowsRise(axis) ? -1 : 1))
    .translate(-centres[axis][1], -centres[axis][0]);
}

/** The picture and its outline. They are kept, since moving the crosshair leaves a pane's own slice as it is. */
function artworkOf(pane) {
  const { axis, row, content } = pane;
  const state = [position[axis], content.scale.low, content.scale.high, byId("trace").checked].join();
  if (pane.artwork?.state === state) return pane.artwork;
  const mask = (name) => (byId("trace").checked ? layerOf(row, name)?.codes : undefined);
  const outlined = mask(axis === VIEWS ? "trace" : "outline");
  const truth = axis === VIEWS && outlined && mask("true_trace");
  const image = paint(cutOf(axis), content, truth ? (at) => truth[at] && !outlined[at] : undefined);
  return (pane.artwork = { state, image, border: outlined && outline(cutOf(axis), outlined) });
}

function drawPane(pane) {
  const { canvas, axis } = pane;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const [{ image, border }, toCanvas, context] = [artworkOf(pane), placement(pane), canvas.getContext("2d")];
  context.setTransform(toCanvas);
  context.drawImage(image, -0.5, -0.5);
  context.resetTransform();
  if (border) {
    const path = new Path2D();
    path.addPath(border, toCanvas);
    Object.assign(context, { strokeStyle: OUTLINE_COLOR, lineWidth: 1.5 * devicePixelRatio, lineCap: "square" }).stroke(path);
  }
  if (!byId("crosshair").checked) return;
  const [down, across] = crosshairIn(axis);
  const { x, y } = toCanvas.transformPoint({ x: across, y: down });
  const gap = 12 * devicePixelRatio;
  Object.assign(context, { strokeStyle: "#4fd0ffb0", lineWidth: devicePixelRatio });
  context.stroke(new Path2D(`M0 ${y}H${x - gap}m${2 * gap} 0H${canvas.width}M${x} 0V${y - gap}m0 ${2 * gap}V${canvas.height}`));
}

/** The index of the pixel at a row and column, or undefined outside the picture. */
function indexAt(axis, place) {
  const { rows, columns, index } = cutOf(axis);
  const [row, column] = place.map(Math.round);
  return row >= 0 && row < rows && column >= 0 && column < columns ? index(row, column) : undefined;
}

function drawReadouts() {
  for (const { axis, canvas, readout, content: { read, scale } } of panes) {
    const pointed = pointer?.axis === axis ? indexAt(axis, pointer.place) : undefined;
    const index = pointed ?? indexAt(axis, crosshairIn(axis));
    const value = index === undefined ? NaN : read(index);
    const words = Number.isNaN(value) ? "not scored" : `${value.toFixed(scale.decimals)} ${scale.unit}`;
    readout.ariaLive = document.activeElement === canvas ? "polite" : "off";
    readout.value = index === undefined ? "off the detector" : words + (pointed === undefined ? "" : " at the pointer");
  }
}

function changeZoom(steps) {
  byId("zoom").valueAsNumber += steps * Math.log2(ZOOM_STEP);
  follow();
}

function setWindow(scale, level, width) {
  const half = Math.max(width, 10 ** -scale.decimals) / 2;
  [scale.low, scale.high] = [rounded(level - half, scale), rounded(level + half, scale)];
}

/** The left button moves the crosshair, the right one the window, and the middle one or Shift the picture. */
function onPointer(pane, event) {
  const { axis, content: { scale }, last } = pane;
  const fromCanvas = placement(pane).inverse();
  const placeOf = ({ offsetX, offsetY }) => {
    const { x, y } = fromCanvas.transformPoint({ x: offsetX * devicePixelRatio, y: offsetY * devicePixelRatio });
    return [y, x];
  };
  const place = placeOf(event);
  pane.last = { offsetX: event.offsetX, offsetY: event.offsetY };
  pointer = event.buttons ? null : { axis, place };
  if (!event.buttons) return drawReadouts();
  const from = event.type === "pointerdown" || !last ? pane.last : last;
  if (event.buttons === 2) {
    const [right, down] = ["offsetX", "offsetY"].map((along) => (event[along] - from[along]) / WINDOW_DRAG_PIXELS);
    const width = scale.high - scale.low;
    setWindow(scale, (scale.low + scale.high) / 2 + down * width, width * Math.exp(right));
  } else if (event.buttons === 4 || event.shiftKey) {
    centres[axis] = centres[axis].map((centre, i) => centre + placeOf(from)[i] - place[i]);
  } else if (axis !== VIEWS) {
    ROW_AND_COLUMN_AXES[axis].forEach((along, i) => moveTo(along, place[i]));
    follow(axis);
  }
  draw();
}

function onKey({ axis }, event) {
  const [down, across] = axis === VIEWS ? [VIEWS, VIEWS] : ROW_AND_COLUMN_AXES[axis];
  const up = axis === VIEWS || rowsRise(axis) ? 1 : -1;
  const move = {
    ArrowUp: [down, up], ArrowDown: [down, -up], ArrowRight: [across, 1], ArrowLeft: [across, -1],
    PageUp: [axis, 1], PageDown: [axis, -1],
  }[event.key];
  const zoomSteps = { "+": 1, "=": 1, "-": -1 }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey || !(move || zoomSteps)) return;
  event.preventDefault();
  if (move) moveTo(move[0], position[move[0]] + move[1] * (event.shiftKey ? 10 : 1));
  changeZoom(zoomSteps ?? 0);
  pointer = null;
  draw();
}

/** The wheel scrolls the page until a pane is clicked. */
function onWheel({ axis, canvas }, event) {
  if (!event.ctrlKey && document.activeElement !== canvas) return;
  event.preventDefault();
  const steps = -Math.sign(event.deltaY);
  if (!event.ctrlKey) moveTo(axis, position[axis] + steps);
  changeZoom(event.ctrlKey ? steps : 0);
  pointer = null;
  draw();
}

function makePane(row, axis) {
  const canvas = make("canvas", { tabIndex: 0, role: "application", ariaLabel: `${row.name}: ${PLANES[axis]}` });
  const pane = { row, axis, canvas, readout: make("output", {}) };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    onPointer(pane, event);
  };
  canvas.onpointermove = (event) => onPointer(pane, event);
  canvas.onpointerleave = () => {
    canvas.blur();
    pointer = null;
    drawReadouts();
  };
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onwheel = (event) => onWheel(pane, event);
  canvas.onkeydown = (event) => onKey(pane, event);
  canvas.addEventListener("contextrestored", showRows);
  panes.push(pane);
  return make("div", { className: "pane" }, canvas, pane.readout);
}

// From the packets of viewer.py to values and colours. Stacks 0 to 2 are slices along z, y and x; stack 3 is views.
const data = JSON.parse(document.getElementById("viewer-data").textContent);
const VIEWS = 3;
const TWIN = -1;
const TRACE_COLOR = [255, 176, 32];
const MISSED_COLOR = [255, 40, 200];
const UNSCORED_COLOR = [58, 65, 77];
const GREY = Array.from({ length: 256 }, (_, level) => [level, level, level]);

const decoded = Object.fromEntries(
  Object.entries(data.scales).map(([quantity, scale]) => [
    quantity,
    Float32Array.from({ length: 256 }, (_, byte) => scale * Math.sinh((byte < 128 ? byte : byte - 256) / data.softness)),
  ]),
);

/** For each stack, its pictures in order of position. A picture has its layers by variant and name. */
async function unpack(scene) {
  const stacks = scene.stacks.map(() => []);
  for (const [level, packet] of scene.packets.entries()) {
    const text = atob(packet);
    const packed = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
    for (let at = 1; at < bytes.length; at++) bytes[at] += bytes[at - 1];
    let start = 0;
    scene.stacks.forEach(({ positions, shape, binning, layers }, axis) => {
      if (level >= positions.length) return;
      const [rows, columns] = shape.map((side) => Math.ceil(side / binning));
      const picture = { axis, level, rows, columns, binning, position: positions[level], layers: {} };
      for (const [owner, name] of layers) {
        (picture.layers[owner ?? TWIN] ??= {})[name] = bytes.subarray(start, (start += rows * columns));
      }
      stacks[axis].push(picture);
    });
  }
  return stacks.map((pictures) => pictures.sort((a, b) => a.position - b.position));
}

/** The colour bar of a mode. Views have one grey window, since they have no HU. */
function scaleOf(scene, axis, mode) {
  const inViews = axis === VIEWS;
  if (mode === "uncertainty") return { low: 0, high: inViews ? 0.06 : 0.02, unit: "SD", colors: data.colors.magma };
  const unit = inViews ? "" : "HU";
  const reach = inViews ? 0.15 : 200;
  if (mode === "difference") return { low: -reach, high: reach, unit, colors: data.colors.RdBu_r };
  const [low, high] = inViews ? [0, +(1.1 * scene.detector.peak).toFixed(1)] : mode === "bone" ? [-500, 1500] : [-160, 240];
  return { low, high, unit, colors: GREY };
}

/** A function from a pixel's index to what the mode shows there, or to NaN where that is nothing. */
function reader(scene, picture, variant, mode, withMetal) {
  const { twin, scored } = picture.layers[TWIN];
  const { error, metal, uncertainty } = picture.layers[variant];
  const inViews = picture.axis === VIEWS;
  const truth = inViews ? (at) => (twin[at] * scene.detector.peak) / 255 : (at) => decoded.hu[twin[at]];
  if (variant === TWIN) return truth;
  const errors = inViews ? decoded.line_integral : decoded.hu;
  const counts = (at) => inViews || scored[at];
  const isMetal = (at) => withMetal && metal?.[at];
  const difference = (at) => (isMetal(at) ? decoded.hu[metal[at]] - truth(at) : errors[error[at]]);
  if (mode === "difference") return (at) => (counts(at) ? difference(at) : NaN);
  if (mode === "uncertainty") return (at) => (uncertainty && counts(at) ? decoded.uncertainty[uncertainty[at]] : NaN);
  return (at) => (isMetal(at) ? decoded.hu[metal[at]] : truth(at) + errors[error[at]]);
}

/** The picture at its own resolution, with the outline of the trace and what that missed. */
function paint(picture, read, { low, high, colors }, { trace, true_trace }) {
  const { rows, columns } = picture;
  const image = new ImageData(columns, rows);
  image.data.fill(255);
  for (let at = 0; at < rows * columns; at++) {
    const level = Math.round(255 * Math.min(1, Math.max(0, (read(at) - low) / (high - low))));
    let color = colors[level] ?? UNSCORED_COLOR;
    if (trace?.[at] && [-1, 1, -columns, columns].some((step) => trace[at + step] === 0)) color = TRACE_COLOR;
    if (trace && !trace[at] && true_trace?.[at]) color = MISSED_COLOR;
    image.data.set(color, 4 * at);
  }
  const canvas = new OffscreenCanvas(columns, rows);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// From layers to values and colours. Axes 0 to 2 are slices along z, y and x; axis 3 is views.
const VIEWS = 3;
const ROW_AND_COLUMN_AXES = [[1, 2], [0, 2], [0, 1]];
const MISSED_COLOR = [255, 40, 200];
const UNSCORED_COLOR = [58, 65, 77];
const GREY = Array.from({ length: 256 }, (_, level) => [level, level, level]);
const { RdBu_r: SIGNED, magma: MAGMA } = report.viewer.colors;

// For each kind of picture, the scale of slices and that of views. The user moves `low` and `high`.
const scales = {
  grey: [
    { name: "Slices", low: -160, high: 240, unit: "HU", decimals: 0, colors: GREY },
    { name: "Views", low: 0, high: 1, unit: "line integral", decimals: 3, colors: GREY },
  ],
  difference: [
    { name: "Slices, difference", low: -200, high: 200, unit: "HU", decimals: 0, colors: SIGNED },
    { name: "Views, difference", low: -0.15, high: 0.15, unit: "line integral", decimals: 3, colors: SIGNED },
  ],
  uncertainty: [
    { name: "Slices, SD", low: 0, high: 0.02, unit: "line integral", decimals: 4, colors: MAGMA },
    { name: "Views, SD", low: 0, high: 0.06, unit: "line integral", decimals: 4, colors: MAGMA },
  ],
};

const layerOf = (row, name) => layers.get(row?.layers[name]);
const rounded = (value, { decimals }) => +value.toFixed(decimals + 1);

/** A picture's size, and where each of its pixels lies in a layer. */
function cut(scene, axis, position) {
  const shape = axis === VIEWS ? scene.detector.shape : scene.grid.shape;
  const strides = [shape[1] * shape[2], shape[2], 1];
  const [down, across] = ROW_AND_COLUMN_AXES[axis % VIEWS];
  const first = position * strides[axis % VIEWS];
  return { rows: shape[down], columns: shape[across], index: (row, column) => first + row * strides[down] + column * strides[across] };
}

/** What a row shows in a mode: a scale, and a function from an index to a value, or to NaN where nothing is scored. */
function content(scene, row, axis, mode, withMetal) {
  const inViews = axis === VIEWS;
  const values = (of) => (inViews ? layerOf(of, "view") : (!withMetal && layerOf(of, "fill")) || layerOf(of, "hu"));
  const other = scene.rows[row.against];
  const scored = inViews ? undefined : layerOf(other, "scored")?.codes;
  const spread = layerOf(row, inViews ? "view_uncertainty" : "uncertainty");
  const { codes, step } = values(row);
  const showing = (kind, read) => ({ scale: scales[kind][+inViews], read });
  const whereScored = (read) => (at) => (scored?.[at] === 0 ? NaN : read(at));
  if (row.subtracts || (mode === "difference" && other)) {
    const subtracted = values(other).codes;
    return showing("difference", whereScored((at) => step * (codes[at] - subtracted[at])));
  }
  if (mode === "uncertainty" && spread) return showing("uncertainty", whereScored((at) => spread.step * spread.codes[at]));
  return showing("grey", (at) => step * codes[at]);
}

/** The picture at its own resolution. */
function paint({ rows, columns, index }, { read, scale: { low, high, colors } }, isMissed) {
  const image = new ImageData(columns, rows);
  const bytes = image.data.fill(255);
  for (let row = 0, byte = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++, byte += 4) {
      const at = index(row, column);
      const level = Math.round(255 * Math.min(1, Math.max(0, (read(at) - low) / (high - low))));
      const color = isMissed?.(at) ? MISSED_COLOR : Number.isNaN(level) ? UNSCORED_COLOR : colors[level];
      bytes[byte] = color[0];
      bytes[byte + 1] = color[1];
      bytes[byte + 2] = color[2];
    }
  }
  const canvas = new OffscreenCanvas(columns, rows);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The border of a mask. It runs between pixels, so that it hides none. */
function outline({ rows, columns, index }, mask) {
  const path = new Path2D();
  const inside = (row, column) => row >= 0 && row < rows && column >= 0 && column < columns && mask[index(row, column)] > 0;
  const edge = (row, column, down, across) => {
    path.moveTo(column - 0.5, row - 0.5);
    path.lineTo(column - 0.5 + across, row - 0.5 + down);
  };
  for (let row = 0; row <= rows; row++) {
    for (let column = 0; column <= columns; column++) {
      if (inside(row, column) !== inside(row - 1, column)) edge(row, column, 0, 1);
      if (inside(row, column) !== inside(row, column - 1)) edge(row, column, 1, 0);
    }
  }
  return path;
}

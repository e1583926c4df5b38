// The panes as they stand, with their names, places and scales, as one PNG file.
function savePicture() {
  const { width, height } = panes[0].canvas;
  const [line, gap] = [24, 6].map((pixels) => pixels * devicePixelRatio);
  const [rows, columns] = [panes.length / axesOfScene().length, axesOfScene().length];
  const legendsTop = rows * (height + line) + gap;
  const sheet = make("canvas", { width: columns * (width + gap) + gap, height: legendsTop + line * scalesInUse().length });
  const context = sheet.getContext("2d");
  context.fillRect(0, 0, sheet.width, sheet.height);
  context.font = `${0.55 * line}px sans-serif`;
  const write = (text, x, top, room) => Object.assign(context, { fillStyle: "#fff" }).fillText(text, x, top + 0.7 * line, room);
  panes.forEach(({ canvas, row, axis }, at) => {
    const [x, y] = [gap + (at % columns) * (width + gap), Math.floor(at / columns) * (height + line)];
    write(`${row.name}, ${placeName(axis)}`, x, y, width);
    context.drawImage(canvas, x, y + line);
  });
  scalesInUse().forEach(({ name, low, high, unit, colors }, at) => {
    const top = legendsTop + at * line;
    const ramp = context.createLinearGradient(gap, 0, gap + width / 2, 0);
    colors.forEach((color, level) => ramp.addColorStop(level / 255, `rgb(${color})`));
    Object.assign(context, { fillStyle: ramp }).fillRect(gap, top + line / 4, width / 2, line / 2);
    write(`${name}: ${low} to ${high} ${unit}`, 2 * gap + width / 2, top, sheet.width);
  });
  make("a", { download: "marpipe-viewer.png", href: sheet.toDataURL() }).click();
}

// From the layers of layers.py to arrays. Each lies in the page, or in its case's file beside the page.
const records = new Map();
const layers = new Map(); // by key: {codes, step}
const unpacking = new Map();
const caseFiles = new Map();

window.addLayer = (key, record) => records.set(key, record);

function forgetLayers() {
  for (const held of [records, layers, unpacking, caseFiles]) held.clear();
}

function loadCaseFile(src) {
  if (!caseFiles.has(src)) {
    const script = make("script", { src });
    caseFiles.set(src, new Promise((done) => (script.onload = script.onerror = done)).then(() => script.remove()));
    document.body.append(script);
  }
  return caseFiles.get(src);
}

async function recordOf(key, file) {
  const element = byId(`layer-${key}`);
  if (element) return JSON.parse(element.textContent);
  if (file) await loadCaseFile(file);
  if (records.has(key)) return records.get(key);
  throw new Error(file ? `This needs the file ${file} that was written beside the page. Keep the two together.` : "The page is cut short.");
}

async function inflated(chunk) {
  const text = atob(chunk);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function sumSteps(planes, codes, base) {
  for (let at = 0, code = 0; at < codes.length; at++) {
    let folded = 0;
    for (let byte = at, shift = 0; byte < planes.length; byte += codes.length, shift += 8) folded |= planes[byte] << shift;
    code += (folded >>> 1) ^ -(folded & 1);
    codes[at] = base ? code + base[at] : code;
  }
}

async function unpack(key, file) {
  const { size, step, peak, base, chunks } = await recordOf(key, file);
  const below = base && (await loadLayer(base, file));
  const codes = new (peak < 2 ** 7 ? Int8Array : peak < 2 ** 15 ? Int16Array : Int32Array)(size);
  for (const [number, chunk] of chunks.entries()) {
    const span = [number, number + 1].map((edge) => edge * report.viewer.chunk_values);
    sumSteps(await inflated(chunk), codes.subarray(...span), below?.codes.subarray(...span));
  }
  layers.set(key, { codes, step });
  return { codes, step };
}

function loadLayer(key, file) {
  if (!unpacking.has(key)) unpacking.set(key, unpack(key, file));
  return unpacking.get(key);
}

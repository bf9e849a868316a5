// The page beside an exported model: loads it, runs it on random inputs and shows timings.

/** @import { Model, Port } from "./model.js" */
import { load } from "./model.js";

const MEASURING_MS = 1000;
const SHOWN_VALUES = 5;

/** @type {(id: string) => any} */
const element = (id) => document.getElementById(id);

/** @type {(id: string, rows: unknown[][]) => void} */
function fillTable(id, rows) {
  element(id).replaceChildren();
  for (const cells of rows) {
    const row = element(id).insertRow();
    for (const cell of cells) row.insertCell().textContent = cell;
  }
}

/** @type {(text: string, isError?: boolean) => void} */
function say(text, isError = false) {
  element("status").textContent = text;
  element("status").classList.toggle("error", isError);
}

/** @type {(port: Port, shape: number[]) => ArrayBufferView} */
function randomData({ name, dtype }, shape) {
  const length = shape.reduce((product, size) => product * size, 1);
  const arrayName = dtype === "bool" ? "Uint8" : dtype[0].toUpperCase() + dtype.slice(1);
  const isBig = dtype.endsWith("int64");
  const ArrayType = Reflect.get(globalThis, `${isBig ? "Big" : ""}${arrayName}Array`) ?? Uint16Array;
  const draw = /mask/i.test(name) ? () => 1 : dtype.startsWith("float") ? Math.random : () => Math.round(Math.random());
  return ArrayType.from({ length }, () => (isBig ? BigInt(draw()) : draw()));
}

/**
 * Adds a field for each axis that may vary.
 * @param {Port[]} ports
 */
function sizeFields(ports) {
  /** @type {Map<string | number, HTMLInputElement>} */
  const fields = new Map();
  for (const { shape, example } of ports) {
    for (const [at, axis] of shape.entries()) {
      if (typeof axis === "number" || fields.has(axis)) continue;
      const field = Object.assign(document.createElement("input"), { type: "number", min: 1, value: example[at] });
      const label = document.createElement("label");
      label.append(axis, field);
      element("run").before(label);
      fields.set(axis, field);
    }
  }
  return fields;
}

/** @type {(model: Model, fields: ReturnType<typeof sizeFields>) => Promise<string[][]>} */
async function measure(model, fields) {
  const feeds = Object.fromEntries(
    model.inputs.map((port) => {
      const shape = port.shape.map((axis) => Number(fields.get(axis)?.value ?? axis));
      return [port.name, { data: randomData(port, shape), shape }];
    }),
  );
  let started = performance.now();
  const results = await model.run(feeds);
  const first = performance.now() - started;
  const describe = (/** @type {Port} */ { name, dtype }) => {
    const { data, shape } = /** @type {any} */ (results[name]);
    const values = Array.from(data.subarray(0, SHOWN_VALUES), (x) => (dtype[0] === "f" ? x.toPrecision(4) : x));
    return [name, dtype, `[${shape.join(", ")}]`, values.join("  ")];
  };
  fillTable("outputs", model.outputs.map(describe));

  const durations = [];
  const deadline = performance.now() + MEASURING_MS;
  for (started = performance.now(); started < deadline; started = performance.now()) {
    await model.run(feeds);
    durations.push(performance.now() - started);
  }
  const median = durations.sort((a, b) => a - b)[durations.length >> 1];
  return [
    ["First run", `${first.toFixed(1)} ms`],
    [`Median of the next ${durations.length}`, `${median.toFixed(1)} ms`],
  ];
}

async function start() {
  say("Loading…");
  const started = performance.now();
  const model = await load({
    onProgress({ loaded, total }) {
      element("progress").value = total ? loaded / total : 1;
      say(`Loading: ${(loaded / 1e6).toFixed(1)} of ${(total / 1e6).toFixed(1)} MB`);
    },
  });
  const loading = ["Loading and compiling", `${(performance.now() - started).toFixed(0)} ms`];
  const describe = (/** @type {Port} */ { name, dtype, shape }) => [name, dtype, `[${shape.join(", ")}]`];
  fillTable("inputs", model.inputs.map(describe));
  const fields = sizeFields(model.inputs);
  element("model").hidden = false;
  element("sizes").addEventListener("submit", async (/** @type {Event} */ event) => {
    event.preventDefault();
    element("run").disabled = true;
    say("Running…");
    try {
      fillTable("timings", [loading, ...(await measure(model, fields))]);
      const { description, vendor, architecture } = model.device.adapterInfo;
      say(`Ran on ${description || `${vendor} ${architecture}`}.`);
    } catch (error) {
      say(/** @type {Error} */ (error).message, true);
    }
    element("run").disabled = false;
  });
  element("sizes").requestSubmit();
}

start().catch((error) => {
  element("progress").hidden = true;
  say(error.message, true);
});

// Answers jobs with TensorFlow.js's CPU back end, one line of JSON for each.
const fs = require('fs');
const path = require('path');
const readline = require('readline');
const tf = require('@tensorflow/tfjs');

const ARRAYS = {float32: Float32Array, int32: Int32Array, bool: Uint8Array, complex64: Float32Array};

function revive(_, item) {
  if (item?.$float) return Number(item.$float);
  if (!item?.dtype || item.data === undefined) return item;
  if (item.dtype === 'string') return tf.tensor(item.data.map(text => tf.util.encodeString(text)), item.shape, 'string');
  const values = new ARRAYS[item.dtype](new Uint8Array(Buffer.from(item.data, 'base64')).buffer);
  if (item.dtype !== 'complex64') return tf.tensor(values, item.shape, item.dtype);
  return tf.complex(...[0, 1].map(part => tf.tensor(values.filter((_, at) => at % 2 === part), item.shape)));
}

function encode(_, item) {
  if (!(item instanceof tf.Tensor)) return item;
  const values = item.dataSync();
  const data = item.dtype === 'string' ? values : Buffer.from(ARRAYS[item.dtype].from(values).buffer).toString('base64');
  return {dtype: item.dtype, shape: item.shape, data};
}

// A model is a file, or its JSON with all its weights in base64.
function artifactsOf({file, model = JSON.parse(fs.readFileSync(file)), weights}) {
  const read = shard => fs.readFileSync(path.join(path.dirname(file), shard));
  const shards = model.weightsManifest.flatMap(group => group.paths);
  const data = file ? Buffer.concat(shards.map(read)) : Buffer.from(weights, 'base64');
  const weightSpecs = model.weightsManifest.flatMap(group => group.weights);
  return {...model, weightSpecs, weightData: new Uint8Array(data).buffer};
}

const JOBS = {
  async kernel({name, inputs, attrs}) {
    return [tf.engine().runKernel(name, inputs, attrs)].flat();
  },
  async gradient({name, inputs, attrs, of}) {
    const loss = (...given) => {
      const all = Object.assign(Array.isArray(inputs) ? [] : {}, inputs);
      of.forEach((key, at) => (all[key] = given[at]));
      return tf.addN([tf.engine().runKernel(name, all, attrs)].flat().map(y => y.sin().sum()));
    };
    return tf.grads(loss)(of.map(key => inputs[key]));
  },
  async pixels({data, width, height, channels}) {
    return [tf.browser.fromPixels({data: Uint8Array.from(data), width, height}, channels)];
  },
  async draw({image, options}) {
    let drawn;
    globalThis.ImageData = class {
      constructor(bytes, width, height) {
        drawn = tf.tensor(Int32Array.from(bytes), [height, width, 4]);
      }
    };
    tf.browser.draw(image, {getContext: () => ({putImageData() {}})}, options);
    return [drawn];
  },
  // Runs the calls in turn on one model, so that stateful layers carry over.
  async model({calls, outputs, ...source}) {
    const artifacts = artifactsOf(source);
    const isGraph = 'node' in artifacts.modelTopology;
    const model = await (isGraph ? tf.loadGraphModel : tf.loadLayersModel)({load: async () => artifacts});
    const results = [];
    for (const inputs of calls) {
      if (isGraph) results.push(await (outputs ? model.executeAsync(inputs, outputs) : model.predictAsync(inputs)));
      else results.push(outputs ? model.execute(inputs, model.getLayer(outputs).output.name) : model.predict(inputs));
    }
    return results;
  },
  // Builds a layers model from an expression, gives it random weights, and returns it as TF.js saves it.
  async build({source}) {
    const model = new Function('tf', 'L', `return ${source}`)(tf, tf.layers);
    model.weights.forEach((weight, seed) => {
      const low = weight.name.includes('variance') ? 0.5 : -0.6;
      weight.write(tf.randomUniform(weight.shape, low, low + 1.2, 'float32', seed + 1));
    });
    let saved;
    await model.save({save: async artifacts => (saved = artifacts)});
    const weightsManifest = [{paths: ['weights.bin'], weights: saved.weightSpecs}];
    const weights = Buffer.from(saved.weightData).toString('base64');
    return {model: {format: saved.format, modelTopology: saved.modelTopology, weightsManifest}, weights};
  },
};

(async () => {
  console.log = console.warn = () => {};
  await tf.setBackend('cpu');
  for await (const line of readline.createInterface({input: process.stdin})) {
    const job = JSON.parse(line, revive);
    const answer = await JOBS[job.kind](job).catch(error => ({error: String(error)}));
    process.stdout.write(`${JSON.stringify(answer, encode)}\n`);
  }
})();

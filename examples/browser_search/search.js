import { load } from "./minilm/model.js";

const MOST_TOKENS = 256;
const element = (id) => document.getElementById(id);

/** BERT's WordPiece: split into words and marks, then take the longest known piece of a word again and again. */
function tokenize(text, vocabulary) {
  const pieces = (word) => {
    const ids = [];
    for (let start = 0, end = word.length; start < word.length; end--) {
      if (end === start) return [vocabulary.get("[UNK]")];
      const id = vocabulary.get((start ? "##" : "") + word.slice(start, end));
      if (id === undefined) continue;
      ids.push(id);
      [start, end] = [end, word.length + 1];
    }
    return ids;
  };
  const plain = text
    .toLowerCase()
    .normalize("NFD")
    .replace(/\p{Mn}/gu, "");
  const words = plain.match(/[\p{P}\p{S}\p{Script=Han}]|[^\s\p{P}\p{S}\p{Script=Han}]+/gu) ?? [];
  return [vocabulary.get("[CLS]"), ...words.flatMap(pieces).slice(0, MOST_TOKENS - 2), vocabulary.get("[SEP]")];
}

/** The mean of a sentence's token states, as a unit vector. */
async function embed(model, ids) {
  const tensor = (value) => ({ data: BigInt64Array.from(ids, (id) => BigInt(value ?? id)), shape: [1, ids.length] });
  const outputs = await model.run({ input_ids: tensor(), attention_mask: tensor(1), token_type_ids: tensor(0) });
  const { data, shape } = outputs.last_hidden_state;
  const sums = new Float32Array(shape[2]);
  for (const [at, value] of data.entries()) sums[at % sums.length] += value;
  const norm = Math.hypot(...sums);
  return sums.map((sum) => sum / norm);
}

async function search(model, vocabulary) {
  element("status").textContent = "Searching…";
  const started = performance.now();
  const sentences = element("sentences").value.split("\n").filter(Boolean);
  const texts = [element("query").value, ...sentences];
  const [query, ...vectors] = await Promise.all(texts.map((text) => embed(model, tokenize(text, vocabulary))));
  const scores = vectors.map((vector) => vector.reduce((sum, value, at) => sum + value * query[at], 0));
  element("results").replaceChildren();
  for (const at of [...scores.keys()].sort((a, b) => scores[b] - scores[a])) {
    const row = element("results").insertRow();
    row.insertCell().append(Object.assign(document.createElement("meter"), { value: scores[at] }));
    row.insertCell().textContent = scores[at].toFixed(2);
    row.insertCell().textContent = sentences[at];
  }
  element("status").textContent = `Embedded ${texts.length} texts in ${Math.round(performance.now() - started)} ms.`;
}

function report(error) {
  element("status").textContent = error.message;
}

async function start() {
  const onProgress = ({ loaded, total }) => Object.assign(element("progress"), { value: loaded / total });
  const [model, words] = await Promise.all([load({ onProgress }), fetch("vocab.txt").then((file) => file.text())]);
  const vocabulary = new Map(words.split("\n").map((word, id) => [word, id]));
  element("progress").hidden = true;
  element("submit").disabled = false;
  element("search").addEventListener("submit", (event) => {
    event.preventDefault();
    search(model, vocabulary).catch(report);
  });
  element("search").requestSubmit();
}

start().catch(report);

// Lets the tests pass arrays to and from a model, as base64.

const arrayType = (name) => globalThis[name];

window.decode = (arrays) =>
  Object.fromEntries(
    arrays.map(([name, type, shape, text]) => [
      name,
      { data: new (arrayType(type))(Uint8Array.fromBase64(text).buffer), shape },
    ]),
  );

window.encode = (tensors) =>
  Object.entries(tensors).map(([name, { data, shape }]) => [
    name,
    data.constructor.name,
    shape,
    new Uint8Array(data.buffer, data.byteOffset, data.byteLength).toBase64(),
  ]);

/** The version of the bundle's format. */
export const formatVersion: number;

/** Fetches the weights from beside the module and compiles the shaders. */
export function load(options?: LoadOptions): Promise<Model>;

export interface LoadOptions {
  /** The device to run on. Without one, the model opens its own. */
  device?: GPUDevice;
  /** Called as the weights arrive, with counts of bytes. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
}

export interface RunOptions {
  /** With "gpu", each result is a new GPUBuffer, which the caller destroys. */
  output?: "cpu" | "gpu";
}

/** Row-major elements with their shape. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

/** A GPUBuffer must belong to the model's device and have COPY_SRC usage. */
export interface Feed<Data> {
  data: Data | GPUBuffer;
  shape: readonly number[];
}

export interface Port {
  name: string;
  dtype: "bool" | `${"int" | "uint"}${8 | 16 | 32 | 64}` | "float16" | "float32";
  /** An axis that may vary has a name. An output's is "?" unless it equals an input's. */
  shape: (number | string)[];
  /** The shape that the first plan was compiled for. */
  example: number[];
}

export interface Model {
  readonly device: GPUDevice;
  readonly inputs: Port[];
  readonly outputs: Port[];
  run(
    feeds: { [Name in keyof Inputs]: Feed<Inputs[Name]> },
    options?: { output?: "cpu" },
  ): Promise<{ [Name in keyof Outputs]: Tensor<Outputs[Name]> }>;
  run(
    feeds: { [Name in keyof Inputs]: Feed<Inputs[Name]> },
    options: { output: "gpu" },
  ): Promise<{ [Name in keyof Outputs]: Tensor<GPUBuffer> }>;
  /** Frees the model's GPU memory, and the device if the model opened it. */
  dispose(): void;
}

// The typed array of each input and output. The export writes these two lines for its model.
export type Inputs = Record<string, ArrayBufferView>;
export type Outputs = Record<string, ArrayBufferView>;

// The data that `tensorweft.web.bundle` writes and runtime.js reads. It is no part of the public interface.

import type { Port } from "./model.js";

export type { Port };

/** An index into `Bundle.expressions`. */
type Size = number;

/** The condition `size <relation> 0`. They are tested in order, so an earlier one protects a later one's division. */
type Guard = [size: Size, relation: "==" | "!=" | ">="];

export interface Plan {
  guards: Guard[];
  /** `position` counts inputs or weights. Any other slot must hold the largest of its sizes. */
  slots: [kind: "input" | "constant" | "output" | "temporary", position: number, bytes: Size[]][];
  launches: [
    shader: number,
    bindings: [slot: number, part: number, writable: boolean][],
    uniforms: Size[],
    workgroups: Size,
  ][];
  outputs: [slot: number, shape: Size[]][];
  /** For the status word, counted from 1. */
  messages: string[];
}

export interface Bundle {
  format: number;
  bindingBytes: number;
  inputs: Port[];
  outputs: Port[];
  expressions: (["int", string] | ["size", input: number, axis: number] | ["+" | "*" | "//", ...Size[]])[];
  shaders: string[];
  plans: Plan[];
  /** Sizes that the model itself rejects. */
  refusals: { guards: Guard[]; message: string }[];
  /** The bytes of each. */
  weights: number[];
  shards: { file: string; bytes: number }[];
}

declare global {
  const BUNDLE_JSON: string;
}

import { readFileSync } from "node:fs";

export const vectors = JSON.parse(
  readFileSync(new URL("../../fixtures/vectors/handshake.json", import.meta.url)),
);

export const frameOf = ({ hex }) => Buffer.from(hex, "hex");
export const helloNamed = (wanted) => frameOf(vectors.hellos.find(({ name }) => name === wanted));
export const isV2 = ({ hex }) => hex.startsWith("52444d41");

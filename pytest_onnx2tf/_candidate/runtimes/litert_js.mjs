// Runs a TFLite file in LiteRT.js, by the protocol of commands. The last argument holds the names that the file's
// signature gives to the inputs and outputs, in the file's order: LiteRT.js follows the signature's order.
import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import readline from "node:readline";
import { pathToFileURL } from "node:url";

const READY = "onnx2tf:ready";
const UNAVAILABLE = 69;
const ARRAYS = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };
const NPY_DTYPES = { float32: "<f4", int32: "<i4", uint8: "|u1" };
const NPY_MAGIC = Buffer.from("\x93NUMPY\x01\x00", "latin1");

// Looks where the user's own code would: in node_modules from the working folder upwards, and on NODE_PATH.
const require = createRequire(path.resolve("package.json"));

async function startLiteRt() {
  let entry;
  try {
    entry = require.resolve("@litertjs/core");
  } catch {
    console.error("Node does not find its package from this folder or on NODE_PATH: npm install @litertjs/core");
    process.exit(UNAVAILABLE);
  }
  // The package is built for browsers. It loads its WebAssembly as a web worker would, so Node poses as one.
  globalThis.self = globalThis;
  globalThis.importScripts = (file) => {
    const source = `${fs.readFileSync(file, "utf8")}\nreturn ModuleFactory;`;
    const evaluate = new Function("require", "__dirname", "__filename", source);
    globalThis.ModuleFactory = evaluate(require, path.dirname(file), file);
  };
  const litert = await import(pathToFileURL(entry));
  const warn = console.warn;
  console.warn = () => {}; // It would say that Node has no WebGPU.
  await litert.loadLiteRt(path.join(path.dirname(entry), "..", "wasm"));
  console.warn = warn;
  return litert;
}

function readNpy(file, dtype) {
  const content = fs.readFileSync(file);
  const start = NPY_MAGIC.length + 2 + content.readUInt16LE(NPY_MAGIC.length);
  return new ARRAYS[dtype](new Uint8Array(content.subarray(start)).buffer);
}

function writeNpy(file, tensor) {
  const shape = Array.from(tensor.type.layout.dimensions, (size) => `${size},`).join("");
  const dtype = NPY_DTYPES[tensor.type.dtype];
  const header = Buffer.from(`{'descr': '${dtype}', 'fortran_order': False, 'shape': (${shape})}\n`);
  const length = Buffer.alloc(2);
  length.writeUInt16LE(header.length);
  const values = tensor.toTypedArray();
  const data = Buffer.from(values.buffer, values.byteOffset, values.byteLength);
  fs.writeFileSync(file, Buffer.concat([NPY_MAGIC, length, header, data]));
}

function npyFile(folder, details, names) {
  const position = names.includes(details.name) ? names.indexOf(details.name) : details.index;
  return path.join(folder, `${position}.npy`);
}

async function serve(modelFile, inputFolder, outputFolder, signature) {
  const [inputNames, outputNames] = JSON.parse(signature);
  const { loadAndCompile, Tensor } = await startLiteRt();
  const model = await loadAndCompile(new Uint8Array(fs.readFileSync(modelFile)), { accelerator: "wasm" });
  const requests = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  do {
    const inputs = model.getInputDetails().map((details) => {
      const values = readNpy(npyFile(inputFolder, details, inputNames), details.dtype);
      return new Tensor(values, Array.from(details.shape));
    });
    const outputs = await model.run(inputs);
    for (const details of model.getOutputDetails()) {
      writeNpy(npyFile(outputFolder, details, outputNames), outputs[details.index]);
    }
    for (const tensor of [...inputs, ...outputs]) {
      tensor.delete();
    }
    console.log(READY);
  } while (!(await requests.next()).done);
}

try {
  await serve(...process.argv.slice(2));
} catch (error) {
  console.error(String(error)); // Left to Node, the report would quote a line of minified code.
  process.exit(1);
}

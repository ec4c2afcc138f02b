// Loaded into a shard's process ahead of it. Told a fault's name, it makes the file system misbehave that way.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const armed = new Set();
/** By descriptor: how much of the file a finished sync has covered. */
const syncedBytes = new Map();

function die() {
  process.kill(process.pid, "SIGKILL");
}

function dieIf(fault) {
  if (armed.has(fault)) die();
}

function wrap(owner, name, wrapper) {
  const real = owner[name];
  owner[name] = (...args) => wrapper(real, ...args);
}

function losePower() {
  for (const [fd, bytes] of syncedBytes) fs.ftruncateSync(fd, bytes);
  die();
}

wrap(fs, "writevSync", (real, fd, chunks, position) => {
  if (!syncedBytes.has(fd)) syncedBytes.set(fd, position);
  if (armed.has("within a record")) {
    real(fd, [Buffer.concat(chunks).subarray(0, -1)], position);
    die();
  }
  const written = real(fd, chunks, position);
  dieIf("between a record and its answer");
  return written;
});

wrap(fs, "fdatasync", (real, fd, callback) => {
  const { size } = fs.fstatSync(fd);
  if (armed.has("sync fails")) return callback(Object.assign(new Error("I/O error"), { code: "EIO" }));
  return real(fd, (error) => {
    syncedBytes.set(fd, size);
    callback(error);
  });
});

wrap(fs, "renameSync", (real, ...args) => {
  dieIf("before the next journal is in place");
  real(...args);
  if (armed.has("sync fails once the next journal is in place")) armed.add("sync fails");
});

wrap(fs.promises, "open", async (real, path, ...args) => {
  if (/snapshot-\d+\.part$/.test(path)) dieIf("before the snapshot");
  const file = await real(path, ...args);
  let writes = 0;
  wrap(file, "writev", (writev, chunks) => {
    if (++writes === 3) dieIf("within the snapshot");
    return writev.call(file, chunks);
  });
  return file;
});

wrap(fs.promises, "rename", async (real, ...args) => {
  dieIf("before the snapshot's rename");
  await real(...args);
  dieIf("before old files are removed");
});

syncBuiltinESMExports();
process.on("message", (fault) => {
  if (fault === "power loss") losePower();
  armed.add(fault);
  process.send("armed");
});

/** A logger that keeps each record's fields, with its `level` and `text`, in `records`. */
export function recordingLogger() {
  const records = [];
  const method = (level) => [level, (fields, text) => records.push({ level, text, ...fields })];
  return { records, logger: Object.fromEntries(["debug", "info", "warn", "error"].map(method)) };
}

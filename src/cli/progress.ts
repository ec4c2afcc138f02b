import { countOf } from "./output.js";

export type ReportProgress = (done: number, total: number, rows: number) => void;

/** Draws a bar on stderr while `work` runs, if stderr is a terminal. */
export async function withProgressBar<Result>(
  work: (report: ReportProgress) => Promise<Result>,
): Promise<Result> {
  if (!process.stderr.isTTY) return work(() => {});
  const { Presets, SingleBar } = await import("cli-progress");
  const format = "{bar} {percentage}%  {rows}  {eta_formatted} left";
  // linewrap: true leaves the terminal's modes alone, so a killed command leaves nothing to restore.
  const bar = new SingleBar(
    { format, barsize: 30, clearOnComplete: true, linewrap: true },
    Presets.shades_classic,
  );
  let isStarted = false;
  try {
    return await work((done, total, rows) => {
      const fields = { rows: countOf(rows, "row") };
      if (isStarted) bar.update(done, fields);
      else bar.start(total, done, fields);
      isStarted = true;
    });
  } finally {
    bar.stop();
  }
}

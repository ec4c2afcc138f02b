import type { Logger } from "../base/logger.js";

export const LOG_LEVELS = ["debug", "info", "warn", "error", "silent"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

/** JSON lines on stderr. `fields` go on every line. */
export async function createLogger(level: LogLevel, fields: Record<string, unknown> = {}): Promise<Logger> {
  const { pino } = await import("pino");
  const options = {
    level,
    base: fields,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label: string) => ({ level: label }) },
  };
  const logger: Logger = pino<never>(options, process.stderr);
  return logger;
}

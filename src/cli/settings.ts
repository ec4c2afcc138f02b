// A setting comes from its flag, else from ROWLANE_<NAME>, else from its default.
import { type Command, Option } from "commander";
import { quote } from "../base/errors.js";
import { wrongCall } from "./failure.js";
import type { Parser } from "./parsers.js";

const VARIABLE_PREFIX = "ROWLANE_";
const ON_WORDS = ["1", "true", "yes", "on"];
const OFF_WORDS = ["0", "false", "no", "off"];

/** `accepts` is a parser or a list of choices. A switch has neither. */
export function setting(
  flags: string,
  description: string,
  accepts?: Parser<unknown> | readonly string[],
): Option {
  const option = new Option(flags, description);
  option.env(VARIABLE_PREFIX + option.name().toUpperCase().replaceAll("-", "_"));
  if (accepts === undefined) return option;
  return typeof accepts === "function" ? option.argParser(accepts) : option.choices(accepts);
}

export function addSettings(command: Command, heading: string, settings: readonly Option[]): void {
  for (const option of settings) command.addOption(option.helpGroup(heading));
}

export function jsonSetting(): Option {
  return setting("--json", "print the result as JSON");
}

/** An empty variable counts as unset, as it does in the library. */
export function dropEmptyVariables(): void {
  for (const [name, value] of Object.entries(process.env)) {
    if (name.startsWith(VARIABLE_PREFIX) && value === "") delete process.env[name];
  }
}

/** Commander turns a switch on whatever its variable holds, even for ROWLANE_INSECURE=0. */
export function readSwitchVariables(command: Command): void {
  for (const option of command.options) {
    const name = option.attributeName();
    if (option.required || !option.envVar || command.getOptionValueSource(name) !== "env") continue;
    const isOn = parseSwitch(option.envVar);
    command.setOptionValueWithSource(name, option.negate ? !isOn : isOn, "env");
  }
}

function parseSwitch(variable: string): boolean {
  const text = process.env[variable] ?? "";
  if (ON_WORDS.includes(text.toLowerCase())) return true;
  if (OFF_WORDS.includes(text.toLowerCase())) return false;
  throw wrongCall(`${variable} is ${quote(text)}`, "Set it to 1 or 0.");
}

import type { Command } from "commander";
import { EXIT_FAILURE } from "../failure.js";
import { printResult } from "../output.js";
import { addSettings, jsonSetting } from "../settings.js";
import { type RdmaFlags, rdmaOptionsOf, rdmaSettings } from "../transport-settings.js";

export function addDoctor(program: Command): void {
  const command = program
    .command("doctor")
    .description("say which fabrics work here, and how to mend those that do not")
    .addOption(jsonSetting())
    .action(runDoctor);
  addSettings(command, "RDMA:", rdmaSettings());
}

async function runDoctor(flags: RdmaFlags & { json?: boolean }): Promise<void> {
  const { examineHost } = await import("../doctor/examine.js");
  const { describeFindings } = await import("../doctor/describe.js");
  const findings = await examineHost(rdmaOptionsOf(flags));
  printResult(flags, findings, () => describeFindings(findings));
  if (!findings.ok) process.exitCode = EXIT_FAILURE;
}

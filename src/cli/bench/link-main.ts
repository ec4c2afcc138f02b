// The program of the local process that `rowlane bench --link` measures when it is given no address.
import { replyToParent, runAsChild } from "../child.js";
import { stopSignal } from "../signals.js";
import { runLinkTarget, type TargetSettings } from "./link-target.js";

const stop = stopSignal();
await runAsChild((settings: TargetSettings) =>
  runLinkTarget(settings, stop, (address) => replyToParent({ address })),
);

// Run in a network namespace of its own: prints how listening on every interface fares with each protection.
import { listen } from "../../../dist/transport/index.js";

const outcomes = {};
for (const [name, options] of Object.entries({
  none: {},
  token: { token: "t" },
  insecure: { insecure: true },
})) {
  outcomes[name] = await listen("0.0.0.0:0", { ...options, onConnection() {} }).then(
    (listener) => listener.close().then(() => "listens"),
    (error) => error.code,
  );
}
console.log(JSON.stringify(outcomes));

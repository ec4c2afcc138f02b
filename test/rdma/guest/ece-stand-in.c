// Stands in for the two ECE verbs, which Soft-RoCE lacks. A set keeps the options that the device supports.
// Each call is appended to the file ECE_LOG, and fails if ECE_FAILS has it, as in "set rxe0 INIT".
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VENDOR_ID 0x15b3

static uint32_t supported(const struct ibv_qp *pair) {
  return strcmp(pair->context->device->name, "rxe0") == 0 ? 6 : 12;
}

static bool record(const char *verb, const struct ibv_qp *pair, uint32_t options) {
  const char *state = pair->state == IBV_QPS_INIT ? "INIT" : pair->state == IBV_QPS_RTS ? "RTS" : "other";
  const char *path = getenv("ECE_LOG"), *failing = getenv("ECE_FAILS");
  FILE *log = path ? fopen(path, "a") : NULL;
  if (!log) return false;
  char call[128];
  snprintf(call, sizeof call, "%s %s %s", verb, pair->context->device->name, state);
  fprintf(log, "%s %u\n", call, options);
  fclose(log);
  return !failing || strcmp(failing, call) != 0;
}

int ibv_query_ece(struct ibv_qp *pair, struct ibv_ece *ece) {
  uint32_t options = pair->qp_context ? (uint32_t)(uintptr_t)pair->qp_context : supported(pair);
  if (!record("query", pair, options)) return EOPNOTSUPP;
  *ece = (struct ibv_ece){.vendor_id = VENDOR_ID, .options = options};
  return 0;
}

int ibv_set_ece(struct ibv_qp *pair, struct ibv_ece *ece) {
  if (!record("set", pair, ece->options) || ece->vendor_id != VENDOR_ID) return EINVAL;
  pair->qp_context = (void *)(uintptr_t)(ece->options & supported(pair));
  return 0;
}

// Lets Node.js load it as an addon.
void *napi_register_module_v1(void *env, void *exports) {
  (void)env;
  return exports;
}

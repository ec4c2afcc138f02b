#include "../common/call.h"

#include <infiniband/verbs.h>

extern const Export device_exports[], object_exports[], work_exports[];
static const Export handle_exports[] = {{"close", close_handle}, {NULL, NULL}};

NAPI_MODULE_INIT() {
  // Spawning a child forks. On kernels that keep pinned pages safe themselves, this does nothing.
  ibv_fork_init();
  const Export *groups[] = {handle_exports, device_exports, object_exports, work_exports};
  for (size_t i = 0; i < COUNT_OF(groups); i++)
    export_functions(env, exports, groups[i]);
  return exports;
}

// Calls that may block, made on libuv's thread pool.
#pragma once

#include "call.h"

// Returns an errno value, or 0.
typedef int Job(void *arguments);
// Runs on the caller's thread, once the job is over or could not start.
typedef void JobCleanUp(void *arguments);

// Runs `job` on a copy of its arguments, and returns a promise of its result. Whatever they point to
// must last until then. `clean_up` may be NULL.
napi_value start_job(Call *call, Job *job, JobCleanUp *clean_up, void *arguments, size_t argument_bytes);

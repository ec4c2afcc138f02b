#include "job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  Job *job;
  JobCleanUp *clean_up;
  int error;
  napi_async_work work;
  napi_deferred deferred;
  max_align_t arguments[];
} Started;

static void run(napi_env env, void *data) {
  (void)env;
  Started *started = data;
  started->error = started->job(started->arguments);
}

static void settle(napi_env env, napi_status status, void *data) {
  Started *started = data;
  if (started->clean_up) started->clean_up(started->arguments);
  napi_value result = NULL;
  napi_create_int32(env, status == napi_ok ? started->error : ECANCELED, &result);
  napi_resolve_deferred(env, started->deferred, result);
  napi_delete_async_work(env, started->work);
  free(started);
}

static napi_value queue_job(Call *call, Job *job, JobCleanUp *clean_up, void *arguments,
                            size_t argument_bytes) {
  if (call->failed) return NULL;
  Started *started = malloc(sizeof *started + argument_bytes);
  if (!started) return fail_with_errno(call, ENOMEM);
  started->job = job;
  started->clean_up = clean_up;
  memcpy(started->arguments, arguments, argument_bytes);
  napi_env env = call->env;
  napi_value name, promise;
  // These fail only in a worker that is being terminated.
  if (napi_create_string_utf8(env, "rowlane", NAPI_AUTO_LENGTH, &name) != napi_ok ||
      napi_create_promise(env, &started->deferred, &promise) != napi_ok ||
      napi_create_async_work(env, NULL, name, run, settle, started, &started->work) != napi_ok) {
    free(started);
    return NULL;
  }
  napi_queue_async_work(env, started->work);
  return promise;
}

napi_value start_job(Call *call, Job *job, JobCleanUp *clean_up, void *arguments, size_t argument_bytes) {
  napi_value promise = queue_job(call, job, clean_up, arguments, argument_bytes);
  if (!promise && clean_up) clean_up(arguments);
  return promise;
}

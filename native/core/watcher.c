// Calls a JavaScript function from the event loop when a descriptor is ready.
#include "../common/call.h"

#include <errno.h>
#include <stdlib.h>
#include <uv.h>

typedef struct {
  uv_poll_t poll;
  napi_env env;
  napi_ref callback;
} Watcher;

static void on_ready(uv_poll_t *poll, int status, int events) {
  Watcher *watcher = poll->data;
  napi_env env = watcher->env;
  napi_handle_scope scope;
  napi_open_handle_scope(env, &scope);
  napi_value callback, receiver, argument, exception;
  napi_get_reference_value(env, watcher->callback, &callback);
  napi_get_global(env, &receiver);
  // An error is passed on as readiness: the next read or write reports its cause.
  napi_create_int32(env, status < 0 ? UV_READABLE | UV_WRITABLE : events, &argument);
  if (napi_make_callback(env, NULL, receiver, callback, 1, &argument, NULL) == napi_pending_exception) {
    napi_get_and_clear_last_exception(env, &exception);
    napi_fatal_exception(env, exception);
  }
  napi_close_handle_scope(env, scope);
}

static void free_watcher(uv_handle_t *poll) {
  free(poll->data);
}

static void close_watcher(void *object) {
  Watcher *watcher = object;
  napi_delete_reference(watcher->env, watcher->callback);
  uv_close((uv_handle_t *)&watcher->poll, free_watcher);
}

static napi_value create_watcher(Call *call) {
  int fd = next_fd(call);
  bool keeps_process_alive = next_u32(call);
  napi_value callback = next_value(call);
  if (call->failed) return NULL;
  uv_loop_t *loop;
  napi_get_uv_event_loop(call->env, &loop);
  Watcher *watcher = malloc(sizeof *watcher);
  int error = watcher ? -uv_poll_init(loop, &watcher->poll, fd) : ENOMEM;
  if (error) {
    free(watcher);
    return fail_with_errno(call, error);
  }
  watcher->poll.data = watcher;
  watcher->env = call->env;
  napi_create_reference(call->env, callback, 1, &watcher->callback);
  if (!keeps_process_alive) uv_unref((uv_handle_t *)&watcher->poll);
  return make_handle(call, HANDLE_WATCHER, watcher, close_watcher);
}

static napi_value watch_for(Call *call) {
  Watcher *watcher = next_handle(call, HANDLE_WATCHER);
  int events = (int)next_uint(call, UV_READABLE | UV_WRITABLE);
  if (call->failed) return NULL;
  int error = -uv_poll_start(&watcher->poll, events, on_ready);
  return error ? fail_with_errno(call, error) : NULL;
}

const Export watcher_exports[] = {{"createWatcher", create_watcher}, {"watchFor", watch_for}, {NULL, NULL}};

// What Node.js does not offer for files.
#include "../common/call.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>

#define MAX_RESERVED_BYTES (1ull << 50)

// Returns -errno if the lock is taken.
static napi_value try_lock(Call *call) {
  int fd = next_fd(call);
  return call->failed ? NULL : make_number(call, flock(fd, LOCK_EX | LOCK_NB) ? -errno : 0);
}

typedef struct {
  int fd, error;
  off_t bytes;
  napi_async_work work;
  napi_deferred deferred;
} Reservation;

static void allocate_blocks(napi_env env, void *data) {
  (void)env;
  Reservation *reservation = data;
  if (fallocate(reservation->fd, FALLOC_FL_KEEP_SIZE, 0, reservation->bytes)) reservation->error = errno;
}

static void report_reservation(napi_env env, napi_status status, void *data) {
  Reservation *reservation = data;
  napi_value result;
  napi_create_int32(env, status == napi_ok ? -reservation->error : -ECANCELED, &result);
  napi_resolve_deferred(env, reservation->deferred, result);
  napi_delete_async_work(env, reservation->work);
  free(reservation);
}

// Gives a file disk blocks without changing its length, on the thread pool. Resolves to 0 or -errno.
static napi_value reserve_blocks(Call *call) {
  int fd = next_fd(call);
  off_t bytes = (off_t)next_uint(call, MAX_RESERVED_BYTES);
  if (call->failed) return NULL;
  Reservation *reservation = malloc(sizeof *reservation);
  if (!reservation) return fail_with_errno(call, ENOMEM);
  *reservation = (Reservation){.fd = fd, .bytes = bytes};
  napi_value name, promise;
  napi_create_string_utf8(call->env, "reserveBlocks", NAPI_AUTO_LENGTH, &name);
  napi_create_promise(call->env, &reservation->deferred, &promise);
  napi_create_async_work(call->env, NULL, name, allocate_blocks, report_reservation, reservation,
                         &reservation->work);
  napi_queue_async_work(call->env, reservation->work);
  return promise;
}

const Export file_exports[] = {{"tryLock", try_lock}, {"reserveBlocks", reserve_blocks}, {NULL, NULL}};

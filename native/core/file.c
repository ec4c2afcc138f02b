// What Node.js does not offer for files.
#include "../common/job.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#define MAX_RESERVED_BYTES (1ull << 50)

// Returns -errno if the lock is taken.
static napi_value try_lock(Call *call) {
  int fd = next_fd(call);
  return call->failed ? NULL : make_number(call, flock(fd, LOCK_EX | LOCK_NB) ? -errno : 0);
}

typedef struct {
  int fd;
  off_t bytes;
} Reservation;

static int allocate_blocks(void *arguments) {
  const Reservation *reservation = arguments;
  return fallocate(reservation->fd, FALLOC_FL_KEEP_SIZE, 0, reservation->bytes) ? errno : 0;
}

// Gives a file disk blocks without changing its length.
static napi_value reserve_blocks(Call *call) {
  Reservation reservation = {.fd = next_fd(call)};
  reservation.bytes = (off_t)next_uint(call, MAX_RESERVED_BYTES);
  return start_job(call, allocate_blocks, NULL, &reservation, sizeof reservation);
}

const Export file_exports[] = {{"tryLock", try_lock}, {"reserveBlocks", reserve_blocks}, {NULL, NULL}};

// System calls that Node.js does not offer. Those on a hot path return -errno instead of throwing.
#include "../common/call.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_SEND_CHUNKS 256

typedef union {
  struct cmsghdr header;
  char space[CMSG_SPACE(sizeof(int))];
} OneDescriptor;

static napi_value result_or_errno(Call *call, ssize_t result) {
  return make_number(call, result < 0 ? -errno : (double)result);
}

// The descriptors that one thread's JavaScript holds, so that a worker's end closes its connections.
typedef struct {
  bool *is_held;
  size_t capacity;
} HeldFds;

static void close_held_fds(napi_env env, void *data, void *hint) {
  (void)env, (void)hint;
  HeldFds *held = data;
  for (size_t fd = 0; fd < held->capacity; fd++)
    if (held->is_held[fd]) close((int)fd);
  free(held->is_held);
  free(held);
}

// Without memory for the record, a descriptor merely outlives its worker.
static void set_held(Call *call, int fd, bool is_held) {
  HeldFds *held = NULL;
  napi_get_instance_data(call->env, (void **)&held);
  if (!held) {
    if (!(held = calloc(1, sizeof *held))) return;
    napi_set_instance_data(call->env, held, close_held_fds, NULL);
  }
  if ((size_t)fd >= held->capacity) {
    size_t capacity = 2 * (size_t)fd + 1;
    bool *grown = realloc(held->is_held, capacity);
    if (!grown) return;
    memset(grown + held->capacity, 0, capacity - held->capacity);
    *held = (HeldFds){grown, capacity};
  }
  held->is_held[fd] = is_held;
}

static napi_value duplicate_fd(Call *call) {
  int fd = next_fd(call);
  if (call->failed) return NULL;
  int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  if (copy < 0) return fail_with_errno(call, errno);
  set_held(call, copy, true);
  return make_number(call, copy);
}

static napi_value close_fd(Call *call) {
  int fd = next_fd(call);
  if (call->failed) return NULL;
  set_held(call, fd, false);
  close(fd);
  return NULL;
}

static napi_value send_chunks(Call *call) {
  int fd = next_fd(call);
  napi_value list = next_value(call);
  uint32_t count = 0;
  require(call, napi_get_array_length(call->env, list, &count) == napi_ok, "expected an array");
  if (count > MAX_SEND_CHUNKS) count = MAX_SEND_CHUNKS;
  struct iovec chunks[MAX_SEND_CHUNKS];
  for (uint32_t i = 0; i < count && !call->failed; i++) {
    napi_value element = NULL;
    napi_get_element(call->env, list, i, &element);
    Span span = span_of(call, element);
    chunks[i] = (struct iovec){span.bytes, span.length};
  }
  if (call->failed) return NULL;
  struct msghdr message = {.msg_iov = chunks, .msg_iovlen = count};
  return result_or_errno(call, sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

static napi_value receive(Call *call) {
  int fd = next_fd(call);
  size_t length = next_u32(call);
  void *into = next_range(call, length, 1);
  return call->failed ? NULL : result_or_errno(call, recv(fd, into, length, MSG_DONTWAIT));
}

// A token is four bytes on a Unix socket, with or without a descriptor attached.
static napi_value send_token(Call *call) {
  int fd = next_fd(call);
  uint32_t token = next_u32(call);
  int attached = next_is_null(call) ? -1 : next_fd(call);
  if (call->failed) return NULL;
  struct iovec chunk = {&token, sizeof token};
  struct msghdr message = {.msg_iov = &chunk, .msg_iovlen = 1};
  OneDescriptor control = {.space = {0}};
  if (attached >= 0) {
    control.header.cmsg_len = CMSG_LEN(sizeof attached);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &attached, sizeof attached);
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
  }
  return result_or_errno(call, sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

// Stores the token and the descriptor, or -1, in an Int32Array of two.
static napi_value receive_token(Call *call) {
  int fd = next_fd(call);
  int32_t *out = next_array(call, 2 * sizeof *out, sizeof *out);
  if (call->failed) return NULL;
  struct iovec chunk = {out, sizeof *out};
  OneDescriptor control = {.space = {0}};
  // With room for exactly one descriptor, the kernel closes any more that a peer attaches.
  struct msghdr message = {
      .msg_iov = &chunk, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int))};
  ssize_t received = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  out[1] = -1;
  if (received > 0 && control.header.cmsg_type == SCM_RIGHTS) {
    memcpy(&out[1], CMSG_DATA(&control.header), sizeof(int));
    set_held(call, out[1], true);
  }
  return result_or_errno(call, received);
}

static napi_value yield_cpu(Call *call) {
  (void)call;
  sched_yield();
  return NULL;
}

const Export system_exports[] = {
    {"duplicateFd", duplicate_fd}, {"closeFd", close_fd},
    {"send", send_chunks},         {"receive", receive},
    {"sendToken", send_token},     {"receiveToken", receive_token},
    {"yieldCpu", yield_cpu},       {NULL, NULL},
};

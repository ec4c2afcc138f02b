// Memory that can be shared: size-sealed memfds, ours and peers'.
#include "../common/call.h"
#include "../common/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_MAPPING_BYTES (1ull << 46)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static void close_mapping(void *object) {
  Mapping *mapping = object;
  if (mapping->fd >= 0) close(mapping->fd);
  mapping->fd = -1;
  mapping_unreference(mapping);
}

static napi_value map_file(Call *call, int fd, size_t length, int protection, bool keeps_fd) {
  Mapping *mapping = malloc(sizeof *mapping);
  void *bytes = mapping ? mmap(NULL, length, protection, MAP_SHARED, fd, 0) : MAP_FAILED;
  if (bytes == MAP_FAILED) {
    int error = errno;
    free(mapping);
    if (keeps_fd) close(fd);
    return fail_with_errno(call, error);
  }
  madvise(bytes, length, MADV_HUGEPAGE);
  *mapping = (Mapping){bytes, length, keeps_fd ? fd : -1, 1};
  return make_handle(call, HANDLE_MAPPING, mapping, close_mapping);
}

static napi_value create_mapping(Call *call) {
  size_t length = next_uint(call, MAX_MAPPING_BYTES);
  if (call->failed) return NULL;
  int fd = memfd_create("rowlane", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0) return fail_with_errno(call, errno);
  // The mode stops another user from reopening a read-only descriptor for writing through /proc.
  if (ftruncate(fd, (off_t)length) || fchmod(fd, S_IRUSR) ||
      fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
    int error = errno;
    close(fd);
    return fail_with_errno(call, error);
  }
  return map_file(call, fd, length, READ_WRITE, true);
}

// Touching a page past a file's end raises SIGBUS, so only a file that cannot shrink is mapped.
static napi_value map_peer_file(Call *call) {
  int fd = next_fd(call);
  size_t length = next_uint(call, MAX_MAPPING_BYTES);
  bool writable = next_u32(call);
  if (call->failed) return NULL;
  struct stat file;
  struct statfs filesystem;
  int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || fstat(fd, &file) || fstatfs(fd, &filesystem)) return fail_with_errno(call, errno);
  require(call, (seals & F_SEAL_SHRINK) && filesystem.f_type == TMPFS_MAGIC, "it is not a sealed memfd");
  require(call, (size_t)file.st_size >= length, "it is shorter than announced");
  return call->failed ? NULL : map_file(call, fd, length, writable ? READ_WRITE : PROT_READ, false);
}

static napi_value mapping_fd(Call *call) {
  Mapping *mapping = next_handle(call, HANDLE_MAPPING);
  return call->failed ? NULL : make_number(call, mapping->fd);
}

static void finalize_view(napi_env env, void *bytes, void *mapping) {
  (void)env, (void)bytes;
  mapping_unreference(mapping);
}

static napi_value mapping_view(Call *call) {
  Mapping *mapping = next_handle(call, HANDLE_MAPPING);
  if (call->failed) return NULL;
  size_t offset = next_uint(call, mapping->length);
  size_t length = next_uint(call, mapping->length - offset);
  if (call->failed) return NULL;
  napi_value buffer = NULL;
  mapping->references++;
  napi_create_external_arraybuffer(call->env, mapping->bytes + offset, length, finalize_view, mapping,
                                   &buffer);
  return buffer;
}

// Swaps the pages for private zeros: the memory goes now, and a view that outlives it stays harmless.
static napi_value discard_mapping(Call *call) {
  Mapping *mapping = next_handle(call, HANDLE_MAPPING);
  if (call->failed) return NULL;
  int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (mmap(mapping->bytes, mapping->length, READ_WRITE, flags, -1, 0) == MAP_FAILED) {
    return fail_with_errno(call, errno);
  }
  return NULL;
}

const Export memory_exports[] = {
    {"createMapping", create_mapping}, {"mapPeerFile", map_peer_file},      {"mappingFd", mapping_fd},
    {"mappingView", mapping_view},     {"discardMapping", discard_mapping}, {NULL, NULL},
};

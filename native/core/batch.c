// Loops over a caller's batch: routing keys, finding repeats, and moving or summing rows by index.
#include "../common/call.h"
#include "kernels.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define MAX_STRIDE_BYTES (1u << 24)

static inline uint64_t rotate_right(uint64_t value, unsigned bits) {
  return value >> bits | value << (64 - bits);
}

// CityHash64 v1.1.1 of the key's eight little-endian bytes.
static inline uint64_t city_hash(uint64_t key) {
  const uint64_t k = 0x9ae16a3b2f90404f, m = k + 16;
  uint64_t a = key + k;
  uint64_t u = rotate_right(key, 37) * m + a;
  uint64_t v = (rotate_right(a, 25) + key) * m;
  uint64_t x = (u ^ v) * m;
  uint64_t y = (v ^ x ^ (x >> 47)) * m;
  return (y ^ (y >> 47)) * m;
}

// A stable counting sort by shard: `order` lists positions, and `ends` closes each shard's run of them.
static napi_value route_keys(Call *call) {
  size_t count = next_u32(call);
  const uint64_t *keys = next_array(call, count * sizeof *keys, sizeof *keys);
  uint32_t shards = next_u32(call);
  bool uses_city_hash = next_u32(call);
  uint32_t *order = next_array(call, count * sizeof *order, sizeof *order);
  uint32_t *ends = next_array(call, shards * sizeof *ends, sizeof *ends);
  if (!require(call, shards > 0, "there are no shards")) return NULL;
  uint32_t *shard_of = malloc((count + 1) * sizeof *shard_of);
  if (!shard_of) return fail_with_errno(call, ENOMEM);
  memset(ends, 0, shards * sizeof *ends);
  for (size_t i = 0; i < count; i++) {
    shard_of[i] = (uint32_t)((uses_city_hash ? city_hash(keys[i]) : keys[i]) % shards);
    ends[shard_of[i]]++;
  }
  for (uint32_t shard = 0, start = 0; shard < shards; shard++) {
    uint32_t size = ends[shard];
    ends[shard] = start;
    start += size;
  }
  for (size_t i = 0; i < count; i++)
    order[ends[shard_of[i]]++] = (uint32_t)i;
  free(shard_of);
  return NULL;
}

// Numbers distinct keys in order of first appearance, writes each key's number, and returns how many.
static napi_value group_keys(Call *call) {
  static _Thread_local uint64_t seed;
  size_t count = next_uint(call, INT32_MAX);
  const uint64_t *keys = next_array(call, count * sizeof *keys, sizeof *keys);
  uint32_t *groups = next_array(call, count * sizeof *groups, sizeof *groups);
  if (call->failed) return NULL;
  if (!seed && getentropy(&seed, sizeof seed)) return fail_with_errno(call, errno);
  size_t capacity = 16;
  while (capacity < 3 * count)
    capacity *= 2;
  uint32_t *first_plus_one = calloc(capacity, sizeof *first_plus_one);
  if (!first_plus_one) return fail_with_errno(call, ENOMEM);
  uint32_t distinct = 0;
  for (size_t i = 0; i < count; i++) {
    size_t at = mix64(keys[i] ^ seed) & (capacity - 1);
    while (first_plus_one[at] && keys[first_plus_one[at] - 1] != keys[i])
      at = (at + 1) & (capacity - 1);
    groups[i] = first_plus_one[at] ? groups[first_plus_one[at] - 1] : distinct++;
    if (!first_plus_one[at]) first_plus_one[at] = (uint32_t)i + 1;
  }
  free(first_plus_one);
  return make_number(call, distinct);
}

// Evenly spaced rows in an array, taken in turn or as `picks` lists them.
typedef struct {
  uint8_t *first;
  size_t stride_bytes;
  uint64_t available;
  const uint32_t *picks;
} Rows;

static Rows next_rows(Call *call, size_t count, size_t row_bytes, size_t alignment) {
  Span span = next_span(call);
  size_t offset = next_uint(call, span.length);
  Rows rows = {.stride_bytes = next_uint(call, MAX_STRIDE_BYTES)};
  rows.picks = next_is_null(call) ? NULL : next_array(call, count * sizeof(uint32_t), sizeof(uint32_t));
  require(call, row_bytes > 0 && rows.stride_bytes >= row_bytes, "rows are empty or overlap");
  require(call, (((uintptr_t)span.bytes + offset) | rows.stride_bytes) % alignment == 0,
          "rows are misaligned");
  if (call->failed || span.length - offset < row_bytes) return rows;
  rows.first = span.bytes + offset;
  rows.available = (span.length - offset - row_bytes) / rows.stride_bytes + 1;
  return rows;
}

static inline void *row_at(const Rows *rows, size_t position) {
  size_t row = rows->picks ? rows->picks[position] : position;
  return row < rows->available ? rows->first + row * rows->stride_bytes : NULL;
}

static napi_value copy_rows(Call *call) {
  size_t count = next_u32(call), row_bytes = next_uint(call, MAX_STRIDE_BYTES);
  Rows target = next_rows(call, count, row_bytes, 1), source = next_rows(call, count, row_bytes, 1);
  for (size_t first = 0; first < count && !call->failed; first += TILE_ROWS) {
    void *to[TILE_ROWS];
    const void *from[TILE_ROWS];
    size_t rows = tile_rows(count - first);
    for (size_t i = 0; i < rows; i++) {
      to[i] = row_at(&target, first + i);
      from[i] = row_at(&source, first + i);
      if (to[i] && from[i]) continue;
      require(call, false, "a row is outside its array");
      return NULL;
    }
    if (row_bytes % sizeof(float) == 0)
      kernels->copy_rows(to, from, rows, row_bytes);
    else {
      for (size_t i = 0; i < rows; i++)
        memcpy(to[i], from[i], row_bytes);
    }
  }
  return NULL;
}

static napi_value add_rows(Call *call) {
  size_t count = next_u32(call), row_bytes = next_uint(call, MAX_STRIDE_BYTES);
  Rows target = next_rows(call, count, row_bytes, sizeof(float));
  Rows source = next_rows(call, count, row_bytes, sizeof(float));
  const float *weights = next_is_null(call) ? NULL : next_array(call, count * sizeof(float), sizeof(float));
  for (size_t i = 0; i < count; i++) {
    float *sum = row_at(&target, i);
    const float *row = row_at(&source, i);
    if (!require(call, sum && row, "a row is outside its array")) break;
    kernels->add_scaled(sum, row, weights ? weights[i] : 1, row_bytes / sizeof(float));
  }
  return NULL;
}

static napi_value all_finite(Call *call) {
  size_t count = next_uint(call, 1ull << 40);
  const float *values = next_range(call, count * sizeof *values, sizeof *values);
  return call->failed ? NULL : make_number(call, kernels->all_finite(values, count));
}

static napi_value copy_finite(Call *call) {
  size_t count = next_u32(call);
  float *to = next_range(call, count * sizeof *to, sizeof *to);
  const float *from = next_range(call, count * sizeof *from, sizeof *from);
  return call->failed ? NULL : make_number(call, kernels->copy_finite(to, from, count));
}

const Export batch_exports[] = {
    {"routeKeys", route_keys},
    {"groupKeys", group_keys},
    {"copyRows", copy_rows},
    {"addRows", add_rows},
    {"allFinite", all_finite},
    {"copyFinite", copy_finite},
    {NULL, NULL},
};

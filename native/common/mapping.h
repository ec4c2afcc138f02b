// A range of pages that stays mapped while any handle, ArrayBuffer or RDMA registration refers to it.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef struct {
  uint8_t *bytes;
  size_t length;
  int fd; // The memfd behind memory that we own, or -1.
  size_t references;
} Mapping;

static inline void mapping_unreference(Mapping *mapping) {
  if (--mapping->references > 0) return;
  munmap(mapping->bytes, mapping->length);
  free(mapping);
}

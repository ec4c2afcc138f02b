// An array of fixed-size cells, kept in blocks that never move.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  size_t cell_bytes;
  unsigned block_shift;
  size_t block_count;
  uint8_t **blocks;
} Column;

// Zeroed pages, huge where the kernel offers them past `small_bytes`. NULL if there are none.
void *map_pages(size_t bytes, size_t small_bytes);
void unmap_pages(void *pages, size_t bytes);

Column column_create(size_t cell_bytes);
bool column_reserve(Column *column, uint64_t cells);
void column_destroy(Column *column);

static inline void *column_cell(const Column *column, uint32_t row) {
  uint32_t within = row & ((1u << column->block_shift) - 1);
  return column->blocks[row >> column->block_shift] + within * column->cell_bytes;
}

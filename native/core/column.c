#include "column.h"

#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
// Address space only: a page costs nothing until a row reaches it.
#define MIN_BLOCK_BYTES ((size_t)32 << 20)

static size_t align_to_huge_page(size_t value) {
  return (value + HUGE_PAGE_BYTES - 1) & ~(HUGE_PAGE_BYTES - 1);
}

void *map_pages(size_t bytes, size_t small_bytes) {
  bytes = align_to_huge_page(bytes);
  uint8_t *mapped =
      mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return NULL;
  size_t lead = align_to_huge_page((uintptr_t)mapped) - (uintptr_t)mapped;
  uint8_t *pages = mapped + lead;
  if (lead) munmap(mapped, lead);
  munmap(pages + bytes, HUGE_PAGE_BYTES - lead);
  // Spawning a child would otherwise copy the page tables and split huge pages on the next write.
  madvise(pages, bytes, MADV_DONTFORK);
  if (small_bytes < bytes) madvise(pages + small_bytes, bytes - small_bytes, MADV_HUGEPAGE);
  return pages;
}

void unmap_pages(void *pages, size_t bytes) {
  if (pages) munmap(pages, align_to_huge_page(bytes));
}

Column column_create(size_t cell_bytes) {
  Column column = {.cell_bytes = cell_bytes};
  while (cell_bytes << column.block_shift < MIN_BLOCK_BYTES)
    column.block_shift++;
  return column;
}

bool column_reserve(Column *column, uint64_t cells) {
  while (column->block_count << column->block_shift < cells) {
    uint8_t **blocks = realloc(column->blocks, (column->block_count + 1) * sizeof *blocks);
    if (!blocks) return false;
    column->blocks = blocks;
    // A column starts on small pages, so that a small table stays small.
    size_t small_bytes = column->block_count == 0 ? HUGE_PAGE_BYTES : 0;
    blocks[column->block_count] = map_pages(column->cell_bytes << column->block_shift, small_bytes);
    if (!blocks[column->block_count]) return false;
    column->block_count++;
  }
  return true;
}

void column_destroy(Column *column) {
  for (size_t i = 0; i < column->block_count; i++) {
    unmap_pages(column->blocks[i], column->cell_bytes << column->block_shift);
  }
  free(column->blocks);
}

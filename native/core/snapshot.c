#include "snapshot.h"

#include <stdlib.h>
#include <string.h>

Snapshot *snapshot_open(Table *table, size_t columns) {
  Snapshot *snapshot = malloc(sizeof *snapshot);
  uint64_t *changed = calloc(table->numbered / 64 + 1, sizeof *changed);
  if (!snapshot || !changed) {
    free(snapshot);
    free(changed);
    return NULL;
  }
  *snapshot = (Snapshot){
      .table = table,
      .next = table->snapshots,
      .columns = columns,
      .remaining = table->rows,
      .end = table->numbered,
      .changed = changed,
      .saved = column_create(table_row_bytes(table, columns)),
  };
  table->snapshots = snapshot;
  table->references++;
  return snapshot;
}

void snapshot_close(Snapshot *snapshot) {
  Snapshot **link = &snapshot->table->snapshots;
  while (*link != snapshot)
    link = &(*link)->next;
  *link = snapshot->next;
  table_unreference(snapshot->table);
  column_destroy(&snapshot->saved);
  free(snapshot->changed);
  free(snapshot);
}

// Part 0 of a row is its key; the columns follow.
static const Column *part_of(const Table *table, size_t part) {
  return part == 0 ? &table->keys : &table->columns[part - 1];
}

static bool has_changed(const Snapshot *snapshot, uint64_t row) {
  return snapshot->changed[row / 64] >> (row % 64) & 1;
}

// Returns whether this is the first change to a row number that the snapshot has yet to visit.
static bool mark_changed(Snapshot *snapshot, uint32_t row) {
  if (row < snapshot->cursor || row >= snapshot->end || has_changed(snapshot, row)) return false;
  snapshot->changed[row / 64] |= (uint64_t)1 << (row % 64);
  return true;
}

void snapshots_before_reuse(Table *table, uint32_t row) {
  for (Snapshot *snapshot = table->snapshots; snapshot; snapshot = snapshot->next)
    mark_changed(snapshot, row);
}

void snapshots_before_change(Table *table, uint32_t row) {
  for (Snapshot *snapshot = table->snapshots; snapshot; snapshot = snapshot->next) {
    if (!mark_changed(snapshot, row)) continue;
    // The snapshot fails, not the write.
    if (!column_reserve(&snapshot->saved, snapshot->saved_count + 1ull)) snapshot->out_of_memory = true;
    if (snapshot->out_of_memory) continue;
    uint8_t *to = column_cell(&snapshot->saved, snapshot->saved_count++);
    for (size_t part = 0; part <= snapshot->columns; part++) {
      const Column *column = part_of(table, part);
      memcpy(to, column_cell(column, row), column->cell_bytes);
      to += column->cell_bytes;
    }
  }
}

static bool is_in_use(const Table *table, uint32_t row) {
  if (table->first_free == NO_ROW) return true;
  return index_find(&table->index, *(uint64_t *)column_cell(&table->keys, row)) == row;
}

static uint32_t next_unchanged_row(Snapshot *snapshot) {
  for (;;) {
    uint32_t row = (uint32_t)snapshot->cursor++;
    if (!has_changed(snapshot, row) && is_in_use(snapshot->table, row)) return row;
  }
}

void snapshot_read(Snapshot *snapshot, size_t count, uint8_t *out) {
  for (size_t i = 0; i < count; i++) {
    // Saved rows go first, which keeps their stack short.
    const uint8_t *saved =
        snapshot->saved_count ? column_cell(&snapshot->saved, --snapshot->saved_count) : NULL;
    uint32_t row = saved ? NO_ROW : next_unchanged_row(snapshot);
    size_t bytes_before = 0;
    for (size_t part = 0; part <= snapshot->columns; part++) {
      const Column *column = part_of(snapshot->table, part);
      const void *from = saved ? saved + bytes_before : column_cell(column, row);
      memcpy(out + count * bytes_before + i * column->cell_bytes, from, column->cell_bytes);
      bytes_before += column->cell_bytes;
    }
  }
  snapshot->remaining -= count;
}

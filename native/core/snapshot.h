// A table as it was at one moment, read out while the table goes on changing. Opening one copies
// nothing: a row is set aside only if it is about to change before it has been read.
#pragma once

#include "table.h"

struct Snapshot {
  Table *table;
  Snapshot *next;
  size_t columns;
  uint64_t remaining;
  uint64_t cursor, end; // Row numbers still to visit.
  uint64_t *changed;    // A bit for each row number: the table no longer holds what we want there.
  Column saved;         // A stack of whole rows that were set aside.
  uint32_t saved_count;
  bool out_of_memory;
};

Snapshot *snapshot_open(Table *table, size_t columns);
void snapshot_close(Snapshot *snapshot);
// Writes `count` keys, then as many cells of each column. `count` is at most `remaining`.
void snapshot_read(Snapshot *snapshot, size_t count, uint8_t *out);

void snapshots_before_change(Table *table, uint32_t row);
void snapshots_before_reuse(Table *table, uint32_t row);

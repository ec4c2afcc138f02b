#include "index.h"

#include "kernels.h"

#define MIN_CAPACITY 512
#define MOVES_PER_KEY 16
#define SMALL_INDEX_BYTES ((size_t)2 << 20)

static inline uint32_t hash_of(const Index *index, uint64_t key) {
  return (uint32_t)(mix64(key ^ index->seed) >> 32);
}

static inline uint64_t home_of(const Entries *table, uint32_t hash) {
  return (hash * table->capacity) >> 32;
}

static inline const Entries *table_for(const Index *index, uint32_t hash) {
  bool is_unmoved = index->old.entries && home_of(&index->old, hash) >= index->moved;
  return is_unmoved ? &index->old : &index->current;
}

static inline Entry *home_entry(const Index *index, uint32_t hash) {
  const Entries *table = table_for(index, hash);
  return table->entries + home_of(table, hash);
}

// Probing never wraps: it runs on into a second half that is mapped but rarely touched.
static size_t mapped_bytes(uint64_t capacity) {
  return 2 * capacity * sizeof(Entry);
}

static void place(Entry *from, Entry entry) {
  while (from->row_plus_one)
    from++;
  *from = entry;
}

// The load stays between a half and three quarters.
static uint64_t capacity_for(const Index *index, uint64_t rows) {
  uint64_t capacity = index->current.capacity;
  if (capacity && rows * 4 <= capacity * 3) return capacity;
  return rows * 2 > MIN_CAPACITY ? rows * 2 : MIN_CAPACITY;
}

uint64_t index_bytes_for(const Index *index, uint64_t rows) {
  uint64_t capacity = capacity_for(index, rows);
  uint64_t old = capacity == index->current.capacity ? index->old.capacity : index->current.capacity;
  return (capacity + old) * sizeof(Entry);
}

void index_advance(Index *index, uint64_t keys) {
  const Entries *old = &index->old;
  if (!old->entries) return;
  uint64_t end = index->moved + keys * MOVES_PER_KEY;
  if (end > old->capacity) end = old->capacity;
  // Stops only at an empty entry, so that no run of entries is split between the tables.
  for (; index->moved < end || old->entries[index->moved].row_plus_one; index->moved++) {
    Entry entry = old->entries[index->moved];
    if (entry.row_plus_one) place(index->current.entries + home_of(&index->current, entry.hash), entry);
  }
  if (index->moved < old->capacity) return;
  unmap_pages(old->entries, mapped_bytes(old->capacity));
  index->old = (Entries){NULL, 0};
}

bool index_reserve(Index *index, uint64_t rows) {
  uint64_t capacity = capacity_for(index, rows);
  if (capacity == index->current.capacity) return true;
  bool is_small = capacity * sizeof(Entry) < SMALL_INDEX_BYTES;
  Entry *entries = map_pages(mapped_bytes(capacity), is_small ? SIZE_MAX : 0);
  if (!entries) return false;
  index_advance(index, index->old.capacity);
  index->old = index->current;
  index->current = (Entries){entries, capacity};
  index->moved = 0;
  return true;
}

void index_destroy(Index *index) {
  unmap_pages(index->current.entries, mapped_bytes(index->current.capacity));
  unmap_pages(index->old.entries, mapped_bytes(index->old.capacity));
}

static inline bool holds_key(const Index *index, uint32_t row, uint64_t key) {
  return *(const uint64_t *)column_cell(index->keys, row) == key;
}

uint32_t index_find(const Index *index, uint64_t key) {
  uint32_t hash = hash_of(index, key);
  for (const Entry *entry = home_entry(index, hash); entry->row_plus_one; entry++) {
    if (entry->hash == hash && holds_key(index, entry->row_plus_one - 1, key)) return entry->row_plus_one - 1;
  }
  return NO_ROW;
}

void index_find_tile(const Index *index, const uint64_t *keys, size_t count, uint32_t *rows) {
  uint32_t hashes[TILE_ROWS];
  const Entry *homes[TILE_ROWS];
  for (size_t i = 0; i < count; i++) {
    hashes[i] = hash_of(index, keys[i]);
    homes[i] = home_entry(index, hashes[i]);
    __builtin_prefetch(homes[i]);
  }
  for (size_t i = 0; i < count; i++) {
    const Entry *entry = homes[i];
    while (entry->row_plus_one && entry->hash != hashes[i])
      entry++;
    rows[i] = entry->row_plus_one - 1;
    if (rows[i] != NO_ROW) __builtin_prefetch(column_cell(index->keys, rows[i]));
  }
  for (size_t i = 0; i < count; i++) {
    if (rows[i] != NO_ROW && !holds_key(index, rows[i], keys[i])) rows[i] = index_find(index, keys[i]);
  }
}

void index_insert(Index *index, uint64_t key, uint32_t row) {
  uint32_t hash = hash_of(index, key);
  place(home_entry(index, hash), (Entry){hash, row + 1});
}

// Shifts later entries back over the gap, so that no tombstones build up.
void index_remove(Index *index, uint64_t key, uint32_t row) {
  uint32_t hash = hash_of(index, key);
  const Entries *table = table_for(index, hash);
  Entry *entries = table->entries;
  uint64_t gap = home_of(table, hash);
  while (entries[gap].row_plus_one != row + 1)
    gap++;
  for (uint64_t at = gap + 1; entries[at].row_plus_one; at++) {
    if (home_of(table, entries[at].hash) > gap) continue;
    entries[gap] = entries[at];
    gap = at;
  }
  entries[gap] = (Entry){0, 0};
}

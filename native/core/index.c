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

static inline Entry *home_entry(const Index *index, uint64_t key) {
  uint32_t hash = hash_of(index, key);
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
    if (!entry.row_plus_one) continue;
    place(index->current.entries + home_of(&index->current, hash_of(index, entry.key)), entry);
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

// The key's entry, or else the empty one that ends its run.
static inline Entry *probe(Entry *entry, uint64_t key) {
  while (entry->row_plus_one && entry->key != key)
    entry++;
  return entry;
}

uint32_t index_find(const Index *index, uint64_t key) {
  return probe(home_entry(index, key), key)->row_plus_one - 1;
}

void index_find_tile(const Index *index, const uint64_t *keys, size_t count, uint32_t *rows) {
  Entry *homes[TILE_ROWS];
  for (size_t i = 0; i < count; i++) {
    homes[i] = home_entry(index, keys[i]);
    // A short run often reaches into the next cache line.
    __builtin_prefetch(homes[i]);
    __builtin_prefetch(homes[i] + 3);
  }
  for (size_t i = 0; i < count; i++)
    rows[i] = probe(homes[i], keys[i])->row_plus_one - 1;
}

void index_insert(Index *index, uint64_t key, uint32_t row) {
  place(home_entry(index, key), (Entry){key, row + 1});
}

// Shifts later entries back over the gap, so that no tombstones build up.
void index_remove(Index *index, uint64_t key) {
  const Entries *table = table_for(index, hash_of(index, key));
  Entry *gap = probe(home_entry(index, key), key);
  for (Entry *entry = gap + 1; entry->row_plus_one; entry++) {
    if (table->entries + home_of(table, hash_of(index, entry->key)) > gap) continue;
    *gap = *entry;
    gap = entry;
  }
  *gap = (Entry){0, 0};
}

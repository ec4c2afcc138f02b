// Per-row loops. kernels.c is compiled once for any CPU and once for AVX2. Both builds give the same
// bits: they use only + - * / and sqrt, in one order, without fused multiply-add.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Batches are walked in tiles of this many rows, so that their scratch arrays fit the stack.
#define TILE_ROWS 512
#define PREFETCH_AHEAD 16
#define MAX_COLUMNS 4

typedef enum { INIT_ZEROS, INIT_UNIFORM, INIT_NORMAL } InitKind;
typedef struct {
  InitKind kind;
  float offset, scale;
  uint64_t seed;
} Init;

typedef enum { OPTIMIZER_SGD, OPTIMIZER_ADAGRAD, OPTIMIZER_ROWWISE_ADAGRAD, OPTIMIZER_ADAMW } OptimizerKind;
typedef struct {
  double learning_rate, eps, beta1, beta2, weight_decay;
} Hyperparameters;

// `cells` holds the row and then its optimizer state, one pointer for each column.
typedef void OptimizerStep(void *const *cells, const float *gradient, size_t dim, const Hyperparameters *);

typedef struct {
  const char *name;
  // `bytes` is a multiple of 4.
  void (*copy_rows)(void *const *to, const void *const *from, size_t rows, size_t bytes);
  void (*add_scaled)(float *sum, const float *row, float weight, size_t dim);
  bool (*all_finite)(const float *values, size_t count);
  void (*initialize)(float *row, size_t dim, const Init *init, uint64_t key);
  OptimizerStep *steps[4];
} Kernels;

extern const Kernels portable_kernels, avx2_kernels;
extern const Kernels *kernels;

// The finalizer of SplitMix64.
static inline uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

static inline size_t tile_rows(size_t remaining) {
  return remaining < TILE_ROWS ? remaining : TILE_ROWS;
}

// Asks for a row's first cache lines; the hardware prefetcher follows on from there.
static inline void prefetch_row(const void *row, size_t bytes) {
  __builtin_prefetch(row);
  if (bytes > 64) __builtin_prefetch((const char *)row + 64);
}

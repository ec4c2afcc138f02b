#pragma once

#include "../common/mapping.h"

#include <infiniband/verbs.h>

typedef struct {
  struct ibv_mr *mr;
  Mapping *mapping;
} Registration;

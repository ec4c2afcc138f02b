// Plain JavaScript objects, for the verbs that take or give a struct. None is on a hot path.
#pragma once

#include "../common/call.h"

static inline napi_value make_object(Call *call) {
  napi_value object;
  napi_create_object(call->env, &object);
  return object;
}

static inline void set_number(Call *call, napi_value object, const char *name, double value) {
  napi_set_named_property(call->env, object, name, make_number(call, value));
}

static inline void set_string(Call *call, napi_value object, const char *name, const char *value) {
  napi_value string;
  napi_create_string_utf8(call->env, value, NAPI_AUTO_LENGTH, &string);
  napi_set_named_property(call->env, object, name, string);
}

static inline napi_value get_field(Call *call, napi_value object, const char *name) {
  napi_value value = NULL;
  napi_get_named_property(call->env, object, name, &value);
  return value;
}

static inline uint32_t get_u32(Call *call, napi_value object, const char *name) {
  uint32_t value = 0;
  require(call, napi_get_value_uint32(call->env, get_field(call, object, name), &value) == napi_ok, name);
  return value;
}

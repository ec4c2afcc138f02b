#include "call.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  HandleKind kind;
  void *object;
  void (*destroy)(void *);
} Handle;

static napi_value dispatch(napi_env env, napi_callback_info info) {
  Call call;
  call.env = env;
  call.next = 0;
  call.failed = false;
  size_t count = MAX_ARGUMENTS;
  void *entry;
  napi_get_cb_info(env, info, &count, call.arguments, NULL, &entry);
  return ((const Export *)entry)->function(&call);
}

void export_functions(napi_env env, napi_value target, const Export *exports) {
  for (const Export *entry = exports; entry->name; entry++) {
    napi_value function;
    napi_create_function(env, entry->name, NAPI_AUTO_LENGTH, dispatch, (void *)entry, &function);
    napi_set_named_property(env, target, entry->name, function);
  }
}

bool require(Call *call, bool condition, const char *problem) {
  if (!condition && !call->failed) {
    call->failed = true;
    napi_throw_range_error(call->env, NULL, problem);
  }
  return !call->failed;
}

napi_value fail_with_errno(Call *call, int error) {
  napi_value message, exception;
  napi_create_string_utf8(call->env, strerror(error), NAPI_AUTO_LENGTH, &message);
  napi_create_error(call->env, NULL, message, &exception);
  napi_set_named_property(call->env, exception, "errno", make_number(call, error));
  napi_throw(call->env, exception);
  call->failed = true;
  return NULL;
}

napi_value next_value(Call *call) {
  return call->arguments[call->next++];
}

double next_number(Call *call) {
  double value = 0;
  require(call, napi_get_value_double(call->env, next_value(call), &value) == napi_ok, "expected a number");
  return value;
}

uint64_t next_uint(Call *call, uint64_t max) {
  double value = next_number(call);
  return require(call, value >= 0 && value <= (double)max, "a number is out of range") ? (uint64_t)value : 0;
}

uint32_t next_u32(Call *call) {
  return (uint32_t)next_uint(call, UINT32_MAX);
}

int next_fd(Call *call) {
  return (int)next_uint(call, INT_MAX);
}

bool next_is_null(Call *call) {
  napi_valuetype type;
  napi_typeof(call->env, call->arguments[call->next], &type);
  if (type == napi_null) call->next++;
  return type == napi_null;
}

Span span_of(Call *call, napi_value typed_array) {
  static const uint8_t element_bytes[] = {1, 1, 1, 2, 2, 4, 4, 4, 8, 8, 8};
  napi_typedarray_type type = napi_uint8_array;
  size_t length = 0;
  void *data = NULL;
  napi_status status = napi_get_typedarray_info(call->env, typed_array, &type, &length, &data, NULL, NULL);
  if (!require(call, status == napi_ok && (size_t)type < COUNT_OF(element_bytes), "expected a typed array")) {
    return (Span){NULL, 0};
  }
  return (Span){data, length * element_bytes[type]};
}

Span next_span(Call *call) {
  return span_of(call, next_value(call));
}

static void *range_of(Call *call, Span span, uint64_t offset, uint64_t length, size_t alignment) {
  require(call, offset <= span.length && length <= span.length - offset, "a range is outside its array");
  require(call, ((uintptr_t)span.bytes + offset) % alignment == 0, "a range is misaligned");
  return call->failed || !span.bytes ? NULL : span.bytes + offset;
}

void *next_array(Call *call, uint64_t length, size_t alignment) {
  return range_of(call, next_span(call), 0, length, alignment);
}

void *next_range(Call *call, uint64_t length, size_t alignment) {
  Span span = next_span(call);
  return range_of(call, span, next_uint(call, span.length), length, alignment);
}

static Handle *next_any_handle(Call *call) {
  void *handle = NULL;
  napi_status status = napi_get_value_external(call->env, next_value(call), &handle);
  return require(call, status == napi_ok && handle, "expected a handle") ? handle : NULL;
}

void *next_handle(Call *call, HandleKind kind) {
  Handle *handle = next_any_handle(call);
  bool is_open = handle && handle->kind == kind && handle->object;
  return require(call, is_open, "a handle is closed or of another kind") ? handle->object : NULL;
}

napi_value make_number(Call *call, double value) {
  napi_value number;
  napi_create_double(call->env, value, &number);
  return number;
}

static void destroy_object(Handle *handle) {
  if (handle->object && handle->destroy) handle->destroy(handle->object);
  handle->object = NULL;
}

static void finalize_handle(napi_env env, void *handle, void *hint) {
  (void)env, (void)hint;
  destroy_object(handle);
  free(handle);
}

napi_value make_handle(Call *call, HandleKind kind, void *object, void (*destroy)(void *)) {
  Handle *handle = malloc(sizeof *handle);
  if (!handle) {
    if (destroy) destroy(object);
    return fail_with_errno(call, ENOMEM);
  }
  *handle = (Handle){kind, object, destroy};
  napi_value external;
  napi_create_external(call->env, handle, finalize_handle, NULL, &external);
  return external;
}

napi_value close_handle(Call *call) {
  Handle *handle = next_any_handle(call);
  if (handle) destroy_object(handle);
  return NULL;
}

// gRPC's server reflection. Versions v1 and v1alpha differ only in their names.
#pragma once

#include "common/buf.h"
#include "common/error.h"

// A FileDescriptorSet of all schemas, which embed-schemas makes at build time.
extern const struct bytes embedded_schemas;

// Appends the ServerReflectionResponse to a ServerReflectionRequest.
struct sonde_error *reflection_answer(struct bytes request, struct buf *response);

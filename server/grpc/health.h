// gRPC's standard health service, grpc.health.v1.Health. The server is SERVING until it begins to shut down.
#pragma once

#include "server/rpc/call.h"

#define PROFILER_SERVICE "IProfilerService"

struct sonde_error *health_check(struct call *call, struct bytes request);
struct sonde_error *health_watch(struct call *call, struct bytes request);

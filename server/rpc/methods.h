// The handlers that dispatch.c lists. One that returns an error has not touched the call; otherwise the call is its
// to end. The request is freed afterwards.
#pragma once

#include "server/rpc/call.h"
#include "server/server.h"

typedef struct sonde_error *method_handler(struct call *call, const void *request);

// device_methods.c
method_handler get_capabilities, describe_device;

// probe.c
method_handler probe_device;

// lease_methods.c
method_handler acquire_lease, release_lease, get_lease;

// revoke.c
method_handler revoke_clients;

// list_sessions.c
method_handler list_sessions;

// store_methods.c
method_handler list_recordings, read_recording, remove_recording, list_history;

// session_methods.c
method_handler create_session, start_session, pause_session, stop_session, destroy_session, keep_session;

// save_snapshot.c
method_handler save_snapshot;

// fetch.c
method_handler fetch_data, acknowledge_data;

// subscribe.c
method_handler subscribe_profiler_events;

// A session that the caller controls and that has been started, as both streams need.
struct sonde_error *find_started_session(const struct call *call, uint32_t id, struct session **ret);

#include <stdio.h>

#include "common/text.h"
#include "server/rpc/methods.h"

static const struct method {
    const char *name;
    const ProtobufCMessageDescriptor *request;
    enum role least_role;
    method_handler *handler;
    bool is_stream;
} methods[] = {
    { "AcknowledgeData", &pb__acknowledge_data_request__descriptor, ROLE_OPERATOR, acknowledge_data },
    { "AcquireLease", &pb__acquire_lease_request__descriptor, ROLE_OPERATOR, acquire_lease },
    { "CreateSession", &pb__create_session_request__descriptor, ROLE_OPERATOR, create_session },
    { "DescribeDevice", &pb__describe_device_request__descriptor, ROLE_VIEWER, describe_device },
    { "DestroySession", &pb__destroy_session_request__descriptor, ROLE_OPERATOR, destroy_session },
    { "FetchData", &pb__fetch_data_request__descriptor, ROLE_OPERATOR, fetch_data, true },
    { "GetCapabilities", &pb__get_capabilities_request__descriptor, ROLE_VIEWER, get_capabilities },
    { "GetLease", &pb__get_lease_request__descriptor, ROLE_VIEWER, get_lease },
    { "KeepSession", &pb__keep_session_request__descriptor, ROLE_OPERATOR, keep_session },
    { "ListHistory", &pb__list_history_request__descriptor, ROLE_OPERATOR, list_history },
    { "ListRecordings", &pb__list_recordings_request__descriptor, ROLE_VIEWER, list_recordings },
    { "ListSessions", &pb__list_sessions_request__descriptor, ROLE_VIEWER, list_sessions },
    { "PauseSession", &pb__pause_session_request__descriptor, ROLE_OPERATOR, pause_session },
    { "ProbeDevice", &pb__probe_device_request__descriptor, ROLE_VIEWER, probe_device },
    { "ReadRecording", &pb__read_recording_request__descriptor, ROLE_OPERATOR, read_recording, true },
    { "ReleaseLease", &pb__release_lease_request__descriptor, ROLE_OPERATOR, release_lease },
    { "RemoveRecording", &pb__remove_recording_request__descriptor, ROLE_OPERATOR, remove_recording },
    { "RevokeClients", &pb__revoke_clients_request__descriptor, ROLE_ADMIN, revoke_clients },
    { "SaveSnapshot", &pb__save_snapshot_request__descriptor, ROLE_OPERATOR, save_snapshot },
    { "StartSession", &pb__start_session_request__descriptor, ROLE_OPERATOR, start_session },
    { "StopSession", &pb__stop_session_request__descriptor, ROLE_OPERATOR, stop_session },
    { "SubscribeProfilerEvt", &pb__subscribe_profiler_evt_request__descriptor, ROLE_OPERATOR, subscribe_profiler_events,
      true },
};

static struct sonde_error *unknown_method(struct bytes name)
{
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%.*s", (int)MIN(name.size, sizeof wanted), name.size ? (char *)name.data : "");
    struct nearest nearest = { .wanted = wanted };
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        nearest_offer(&nearest, methods[i].name);
    return sonde_error_create(SONDE_UNIMPLEMENTED, "sonded " SONDE_VERSION " has no method '%s'; the nearest is %s",
                              wanted, nearest.best);
}

static const struct method *find_method(struct bytes name)
{
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (bytes_equal_string(name, methods[i].name))
            return &methods[i];
    return NULL;
}

bool call_is_stream(const char *method)
{
    const struct method *found = find_method(bytes_of_string(method));
    return found && found->is_stream;
}

static struct sonde_error *run(struct call *call, struct bytes name, struct bytes body)
{
    const struct method *method = find_method(name);
    if (!method)
        return unknown_method(name);
    if (call->caller->role < method->least_role && call->caller->anonymous)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "the plain gRPC port has the role %s, and %s needs %s; see `plain_grpc { role }` in "
                                  "the server's config",
                                  role_name(call->caller->role), method->name, role_name(method->least_role));
    if (call->caller->role < method->least_role)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "'%s' has the role %s, and %s needs %s; issue a certificate with '--role %s'",
                                  call->caller->name, role_name(call->caller->role), method->name,
                                  role_name(method->least_role), role_name(method->least_role));
    AUTO_PB(ProtobufCMessage) request = NULL;
    TRY(sonde_error_wrap(message_unpack(method->request, body, &request), "%s", method->name));
    return method->handler(call, request);
}

void call_dispatch(struct call *call, struct bytes method, struct bytes body)
{
    struct sonde_error *err = run(call, method, body);
    if (err)
        call_fail(call, err);
}

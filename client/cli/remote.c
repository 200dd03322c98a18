#include "client/cli/remote.h"

#include "common/loop.h"

bool remote_take_option(struct remote *remote, int option, const char *value)
{
    struct sonde_error *err;
    switch (option) {
    case OPTION_DEVICE:
        if ((err = sonde_device_check(value, &(enum sonde_transport){ 0 })))
            exit(cli_usage_error(err));
        remote->options.device = value;
        return true;
    case OPTION_CERTS:
        remote->options.certs = value;
        return true;
    case OPTION_COMPRESS:
        if (strcmp(value, "zstd") != 0 && strcmp(value, "none") != 0)
            exit(cli_usage("--compress takes zstd or none, not '%s'", value));
        remote->options.compression = strcmp(value, "zstd") == 0 ? SONDE_COMPRESS_ALWAYS : SONDE_COMPRESS_NEVER;
        return true;
    case OPTION_PLUGIN_DIR:
        remote->options.plugin_dir = value;
        return true;
    default:
        return false;
    }
}

void remote_parse_options(struct remote *remote, int argc, char **argv, enum sheet_format *format)
{
    const struct option options[] = {
        REMOTE_OPTIONS,
        { format ? "format" : NULL, required_argument, NULL, OPTION_REMOTE_FORMAT },
        { 0 },
    };
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;) {
        struct sonde_error *err =
            remote_take_option(remote, option, optarg) ? NULL : sheet_parse_format(optarg, format);
        if (err)
            exit(cli_usage_error(err));
    }
}

bool remote_is_named(struct remote *remote)
{
    if (!remote->options.device)
        remote->options.device = remote->owned_device = sonde_default_device();
    return remote->options.device && *remote->options.device;
}

bool remote_is_this_machine(struct remote *remote)
{
    enum sonde_transport transport;
    AUTO(sonde_error) err = sonde_device_check(remote_is_named(remote) ? remote->options.device : NULL, &transport);
    return !err && (transport == SONDE_PRIVATE || transport == SONDE_UNIX);
}

void remote_prefer_own_server(struct remote *remote)
{
    char *device = remote_is_named(remote) ? NULL : sonde_local_server_device();
    if (!device)
        return;
    free(remote->owned_device);
    remote->options.device = remote->owned_device = device;
    remote->options.plugin_dir = NULL;
}

struct sonde_error *remote_open(struct remote *remote)
{
    if (remote_is_named(remote) && remote->options.plugin_dir)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "--plugin-dir is for a private server; give it to the sonded at %s instead",
                                  remote->options.device);
    if (!(remote->base = event_base_create()))
        return sonde_error_errno("create the event loop");
    remote->options.size = sizeof remote->options;
    return sonde_client_create(remote->base, &remote->options, &remote->client);
}

void remote_deinit(struct remote *remote)
{
    sonde_client_destroy(TAKE(remote->client));
    event_base_destroy(TAKE(remote->base));
    free(TAKE(remote->owned_device));
}

const char *remote_label(const struct remote *remote)
{
    return sonde_client_info(remote->client)->label;
}

struct sonde_error *remote_blame(const struct remote *remote, struct sonde_error *err)
{
    const struct sonde_link_info *link = sonde_client_info(remote->client);
    return link->transport == SONDE_PRIVATE ? err : sonde_error_wrap(err, "%s", link->label);
}

struct sonde_error *remote_call_plainly(struct remote *remote, const char *method, const ProtobufCMessage *request,
                                        const ProtobufCMessageDescriptor *response_type, void *ret)
{
    SCOPED(buf) encoded = { 0 };
    SCOPED(sonde_bytes) response = { 0 };
    TRY(message_encode(request, &encoded));
    TRY(sonde_client_call_and_wait(remote->client, method, public_bytes(buf_bytes(&encoded)), &response));
    return ret ? message_unpack(response_type, bytes_of_public(response), ret) : NULL;
}

struct sonde_error *remote_call(struct remote *remote, const char *method, const ProtobufCMessage *request,
                                const ProtobufCMessageDescriptor *response_type, void *ret)
{
    return remote_blame(remote, remote_call_plainly(remote, method, request, response_type, ret));
}

struct sonde_error *remote_capabilities(struct remote *remote, Pb__GetCapabilitiesResponse **ret)
{
    Pb__GetCapabilitiesRequest request = PB__GET_CAPABILITIES_REQUEST__INIT;
    return remote_call(remote, "GetCapabilities", &request.base, &pb__get_capabilities_response__descriptor, ret);
}

struct sonde_error *remote_sessions(struct remote *remote, Pb__ListSessionsResponse **ret)
{
    Pb__ListSessionsRequest request = PB__LIST_SESSIONS_REQUEST__INIT;
    return remote_call(remote, "ListSessions", &request.base, &pb__list_sessions_response__descriptor, ret);
}

// A name comes before an id that reads the same.
static bool is_meant(const Pb__ListSessionsResponse *live, const Pb__SessionInfo *session, const char *word)
{
    for (size_t i = 0; i < live->n_sessions; i++)
        if (strcmp(live->sessions[i]->name, word) == 0)
            return strcmp(session->name, word) == 0;
    char id[16];
    snprintf(id, sizeof id, "%u", session->id);
    return strcmp(id, word) == 0;
}

struct sonde_error *remote_find_session(const Pb__ListSessionsResponse *live, const char *word,
                                        const Pb__SessionInfo **ret)
{
    const Pb__SessionInfo *meant = NULL;
    for (size_t i = 0; i < live->n_sessions; i++) {
        if (!is_meant(live, live->sessions[i], word))
            continue;
        if (meant)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "sessions %u and %u are both named %s; give the id",
                                      meant->id, live->sessions[i]->id, word);
        meant = live->sessions[i];
    }
    *ret = meant;
    return NULL;
}

struct sonde_error *remote_recordings(struct remote *remote, const char *name, Pb__ListRecordingsResponse **ret)
{
    Pb__ListRecordingsRequest request = PB__LIST_RECORDINGS_REQUEST__INIT;
    request.name = (char *)name;
    return remote_call(remote, "ListRecordings", &request.base, &pb__list_recordings_response__descriptor, ret);
}

int remote_for_each_name(int argc, char **argv, struct sonde_error *(*act)(struct remote *remote, const char *name))
{
    SCOPED(remote) remote = { .options.prefer_running = true };
    remote_parse_options(&remote, argc, argv, NULL);
    for (int i = optind; i < argc; i++)
        if (!*argv[i])
            return cli_usage("a name is empty");
    if (optind == argc)
        return cli_usage("give a name; 'sonde sessions' lists them");
    int status = cli_fail(remote_open(&remote));
    for (int i = optind; remote.client && i < argc; i++)
        if (cli_fail(act(&remote, argv[i])))
            status = EXIT_FAILED;
    return status;
}

#include "client/cli/remote.h"

#include "client/cli/own_server.h"
#include "common/loop.h"

bool remote_take_option(struct remote *remote, int option, const char *value)
{
    struct sonde_error *err;
    switch (option) {
    case OPTION_DEVICE:
        if ((err = sonde_device_parse(value, &(struct sonde_device){ 0 })))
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

bool remote_is_named(struct remote *remote)
{
    if (!remote->options.device)
        remote->options.device = remote->owned_device = sonde_default_device();
    return remote->options.device && *remote->options.device;
}

void remote_prefer_own_server(struct remote *remote)
{
    char *device = remote_is_named(remote) ? NULL : own_server_device();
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
    return sonde_client_info(remote->client).device->label;
}

struct sonde_error *remote_blame(const struct remote *remote, struct sonde_error *err)
{
    const struct sonde_device *device = sonde_client_info(remote->client).device;
    return device->transport == SONDE_PRIVATE ? err : sonde_error_wrap(err, "%s", device->label);
}

struct sonde_error *remote_call(struct remote *remote, const char *method, const ProtobufCMessage *request,
                                const ProtobufCMessageDescriptor *response_type, void *ret)
{
    return remote_blame(remote, sonde_client_call_and_wait(remote->client, method, request, response_type, ret));
}

struct sonde_error *remote_capabilities(struct remote *remote, Pb__GetCapabilitiesResponse **ret)
{
    Pb__GetCapabilitiesRequest request = PB__GET_CAPABILITIES_REQUEST__INIT;
    return remote_call(remote, "GetCapabilities", &request.base, &pb__get_capabilities_response__descriptor, ret);
}

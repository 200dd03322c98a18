// sonde doctor
#include <errno.h>

#include "client/cli/remote.h"
#include "common/clock.h"
#include "common/units.h"
#include "proto/plugin_schemas.h"

// Certificates are valid from a day before they are made, so a clock that is off by less does no harm to the link.
#define NOTABLE_SKEW (5 * NS_PER_S)

enum verdict {
    FINE,
    NOTE,
    LACKING,
    FAILED
};

PRINTF_LIKE(4) static void row(struct sheet *sheet, const char *check, enum verdict verdict, const char *format, ...)
{
    static const char *const words[] = { "ok", "note", "no", "FAILED" };
    SCOPED(buf) detail = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&detail, format, args);
    va_end(args);
    sheet_string(sheet, check);
    sheet_string(sheet, plugin_flag(check));
    sheet_string(sheet, words[verdict]);
    sheet_string(sheet, buf_string(&detail));
}

// The steps of dialling, up to the one that has failed with `err`, if any.
static void show_dialling(struct sheet *sheet, const struct sonde_link_info *link, const struct sonde_error *err)
{
    if (link->transport != SONDE_TCP) {
        const char *check = link->transport == SONDE_SSH ? "ssh" : link->transport == SONDE_UNIX ? "socket" : "sonded";
        row(sheet, check, err ? FAILED : FINE, "%s", err ? err->message : link->label);
        return;
    }
    enum sonde_dial_step failed = err ? MIN(link->step, SONDE_STEP_CERTIFICATE) : SONDE_STEP_DONE;
    if (failed > SONDE_STEP_NAME)
        row(sheet, "name", FINE, "%s", link->host);
    if (failed > SONDE_STEP_PORT)
        row(sheet, "port", FINE, "%u is open", link->port);
    if (!err)
        row(sheet, "certificate", FINE, "the device is %s; %s", link->name, link->cipher ? link->cipher : "");
    else if (failed < SONDE_STEP_CERTIFICATE)
        row(sheet, failed == SONDE_STEP_NAME ? "name" : "port", FAILED, "%s", err->message);
    else
        row(sheet, err->errno_value == ETIME ? "clock" : "certificate", FAILED, "%s", err->message);
}

static void show_device(struct sheet *sheet, const Pb__DescribeDeviceResponse *described)
{
    const Pb__DeviceDescription *device = described->device;
    int64_t skew = (int64_t)(described->clocks->realtime - clock_read(CLOCK_REALTIME));
    uint64_t distance = skew < 0 ? -(uint64_t)skew : (uint64_t)skew;
    if (distance < NOTABLE_SKEW)
        row(sheet, "clock", FINE, "agrees with ours");
    else
        row(sheet, "clock", NOTE, "%s %s ours; durations are right, but dates are not until one of the two is set",
            units_duration(distance).text, skew < 0 ? "behind" : "ahead of");
    row(sheet, "device", FINE, "%s: %s, Linux %s, %s, %u CPUs, %s; sonded %s", device->hostname, device->os,
        device->kernel, device->machine, device->cpu_count, units_size(device->memory_bytes).text,
        device->server_version);
}

static void show_rights(struct sheet *sheet, const struct sonde_link_info *link, const Pb__ProbeDeviceResponse *probe)
{
    if (strcmp(link->role, "viewer") == 0)
        row(sheet, "client", LACKING, "%s is a viewer, and cannot record; 'sonde certs client --role operator' can",
            link->client);
    else
        row(sheet, "client", FINE, "%s, with the role %s", link->client, link->role);

    SCOPED(buf) uids = { 0 };
    for (size_t i = 0; i < probe->n_uids; i++)
        buf_printf(&uids, "%s%u", i ? ", " : "", probe->uids[i]);
    if (probe->any_user && probe->server_uid)
        row(sheet, "processes", NOTE, "those of uid %u, as which sonded runs; as root it could profile all",
            probe->server_uid);
    else if (probe->any_user)
        row(sheet, "processes", FINE, "every user's");
    else if (probe->n_uids)
        row(sheet, "processes", NOTE, "those of uid %s; `users` in the server's config adds more", buf_string(&uids));
    else
        row(sheet, "processes", LACKING, "nobody's; name users in `users` in the server's config");

    if (probe->system_grant)
        row(sheet, "system", FINE, "may see the whole system and the kernel");
    else
        row(sheet, "system", LACKING,
            "whole-system sampling, tracepoints and kernel logs need `system: true` in this client's entry in the "
            "server's config");

    if (link->transport == SONDE_PRIVATE || link->transport == SONDE_UNIX)
        row(sheet, "launch", FINE, "commands run here, as you");
    else if (*probe->launch_error)
        row(sheet, "launch", LACKING, "%s", probe->launch_error);
    else
        row(sheet, "launch", FINE, "commands run as %s", probe->launch_user);
}

static void show_store(struct sheet *sheet, struct remote *remote, const Pb__ProbeDeviceResponse *probe)
{
    Pb__ListRecordingsRequest request = PB__LIST_RECORDINGS_REQUEST__INIT;
    AUTO_PB(Pb__ListRecordingsResponse) stored = NULL;
    AUTO(sonde_error) err = *probe->detach_error
                                ? sonde_error_create(SONDE_FAILED_PRECONDITION, "%s", probe->detach_error)
                                : remote_call_plainly(remote, "ListRecordings", &request.base,
                                                      &pb__list_recordings_response__descriptor, &stored);
    if (err)
        row(sheet, "detach", LACKING, "%s", err->message);
    else
        row(sheet, "detach", stored->used_bytes < stored->quota_bytes / 10 * 9 ? FINE : NOTE,
            "%s of the quota of %s are in use; 'sonde rm' frees space", units_size(stored->used_bytes).text,
            units_size(stored->quota_bytes).text);
}

static void show_plugins(struct sheet *sheet, const Pb__ProbeDeviceResponse *probe)
{
    for (size_t i = 0; i < probe->n_plugins; i++) {
        const Pb__PluginProbe *plugin = probe->plugins[i];
        row(sheet, plugin->name, *plugin->error ? LACKING : FINE, "%s", plugin->error);
        for (size_t note = 0; note < plugin->n_notes; note++)
            row(sheet, plugin->name, NOTE, "%s", plugin->notes[note]);
    }
}

// False if it has not got through to the device.
static bool examine(struct remote *remote, struct sheet *sheet)
{
    AUTO(sonde_error) err = remote_open(remote);
    if (err) {
        row(sheet, remote->base ? "certificate" : "options", FAILED, "%s", err->message);
        return false;
    }
    Pb__DescribeDeviceRequest describe = PB__DESCRIBE_DEVICE_REQUEST__INIT;
    AUTO_PB(Pb__DescribeDeviceResponse) described = NULL;
    err = remote_call_plainly(remote, "DescribeDevice", &describe.base, &pb__describe_device_response__descriptor,
                              &described);
    show_dialling(sheet, sonde_client_info(remote->client), err);
    if (err)
        return false;
    if (described->device && described->clocks)
        show_device(sheet, described);

    Pb__ProbeDeviceRequest request = PB__PROBE_DEVICE_REQUEST__INIT;
    AUTO_PB(Pb__ProbeDeviceResponse) probe = NULL;
    if ((err = remote_call_plainly(remote, "ProbeDevice", &request.base, &pb__probe_device_response__descriptor,
                                   &probe))) {
        row(sheet, "probe", FAILED, "%s", err->message);
        return false;
    }
    show_rights(sheet, sonde_client_info(remote->client), probe);
    show_store(sheet, remote, probe);
    show_plugins(sheet, probe);
    return true;
}

static int run(int argc, char **argv)
{
    SCOPED(remote) remote = { 0 };
    SCOPED(sheet) sheet = { .out = stdout };
    remote_parse_options(&remote, argc, argv, &sheet.format);
    if (optind < argc)
        return cli_usage("'%s' is not an option", argv[optind]);
    sheet_begin(&sheet, NULL, NULL, SHEET_COLUMNS("check", "flag", "result", "detail"));
    bool reached = examine(&remote, &sheet);
    int status = cli_fail(sheet_finish(&sheet));
    return reached ? status : EXIT_FAILED;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Check what a device can do, and how to get the rest",
    .help = "usage: sonde doctor [DEVICE] [--format table|csv|json]\n"
            "\n"
            "Fails only if it cannot reach the device, and then says at which step.\n"
            "\n" REMOTE_HELP,
    .run = run,
};

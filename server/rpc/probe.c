// ProbeDevice: runs every plugin's probe, each on its own thread, and says what this client can do here.
#include "common/loop.h"
#include "common/units.h"
#include "proto/pb.h"
#include "server/buffer/journal.h"
#include "server/rpc/methods.h"
#include "server/session/request.h"

enum {
    MAX_PROBES_AT_ONCE = 8
};
enum {
    PLUGINS_FIELD = 1,
    NAME_FIELD = 1,
    ERROR_FIELD = 2,
    NOTES_FIELD = 3
};

#define NOTES_CAPACITY (32 * KIB)

struct plugin_probe {
    const char *name;
    struct outbox *notes;
    struct source *instance;
};

struct probe {
    struct call *call;
    struct server *server;
    VEC(struct plugin_probe) plugins;
    struct bell bell;
    struct event *rung, *deadline;
};

static void probe_destroy(struct probe *probe)
{
    if (!probe)
        return;
    VEC_EACH(plugin, &probe->plugins) {
        source_destroy(plugin->instance);
        outbox_destroy(plugin->notes);
    }
    vec_deinit(&probe->plugins);
    event_destroy(probe->rung);
    event_destroy(probe->deadline);
    bell_deinit(&probe->bell);
    probe->server->probes--;
    free(probe);
}
DEFINE_AUTO(probe)

static void put_note(void *out, const Pb__JournalEntry *entry)
{
    pb_put_string(out, NOTES_FIELD, entry->text);
}

static void put_plugin(const struct probe *probe, const struct plugin_probe *plugin, struct buf *out)
{
    struct source_report report = source_report(plugin->instance);
    AUTO(sonde_error) hung = report.phase == SOURCE_ENDED
                                 ? NULL
                                 : sonde_error_create(SONDE_DEADLINE_EXCEEDED, "its probe did not answer within %s",
                                                      units_duration(probe->server->settings->start_timeout).text);
    const struct sonde_error *err = hung ? hung : report.error;
    size_t begin = pb_begin(out, PLUGINS_FIELD);
    pb_put_string(out, NAME_FIELD, plugin->name);
    pb_put_string(out, ERROR_FIELD, err ? err->message : NULL);
    journal_each_note(plugin->notes, put_note, out);
    pb_end(out, begin);
}

static void answer(struct probe *probe)
{
    const struct grant *caller = probe->call->caller;
    const struct launch_account *account = policy_launch_account(probe->server->policy);
    AUTO(sonde_error) no_launch = request_check_launch(&probe->server->sessions, caller);
    AUTO(sonde_error) no_detach = request_check_offline(&probe->server->sessions);
    uint32_t uids[GRANT_MAX_USERS];
    Pb__ProbeDeviceResponse rights = PB__PROBE_DEVICE_RESPONSE__INIT;
    for (; rights.n_uids < caller->user_count; rights.n_uids++)
        uids[rights.n_uids] = caller->users[rights.n_uids];
    rights.uids = uids;
    rights.system_grant = caller->system;
    rights.any_user = caller->any_user;
    rights.launch_user = no_launch ? "" : account->name;
    rights.launch_error = no_launch ? no_launch->message : "";
    rights.detach_error = no_detach ? no_detach->message : "";
    rights.server_uid = geteuid();
    SCOPED(buf) response = { 0 };
    VEC_EACH(plugin, &probe->plugins)
        put_plugin(probe, plugin, &response);
    message_pack(&rights.base, &response);
    call_reply_encoded(probe->call, &response);
    probe_destroy(probe);
}

static void on_progress(evutil_socket_t fd, short what, void *argument)
{
    struct probe *probe = argument;
    bell_quiet(&probe->bell);
    bell_arm(&probe->bell);
    VEC_EACH(plugin, &probe->plugins)
        if (source_report(plugin->instance).phase != SOURCE_ENDED && !(what & EV_TIMEOUT))
            return;
    answer(probe);
}

static void on_cancelled(void *probe)
{
    probe_destroy(probe);
}

static struct sonde_error *begin_plugin(struct probe *probe, const struct plugin_entry *entry)
{
    struct plugin_probe *plugin = vec_add(&probe->plugins);
    if (!plugin)
        return sonde_error_no_memory();
    plugin->name = entry->plugin.name;
    TRY(outbox_create(&(struct outbox_options){ RECORD_JOURNAL, NOTES_CAPACITY, true, &probe->bell }, &plugin->notes));
    struct source_options options = {
        .plugin = &entry->plugin,
        .grant = probe->call->caller,
        .root = probe->server->settings->root,
        .outlets = { .journal = plugin->notes, .bell = &probe->bell },
    };
    return source_create(&options, &plugin->instance);
}

struct sonde_error *probe_device(struct call *call, const void *request)
{
    struct server *server = call->server;
    if (server->probes >= MAX_PROBES_AT_ONCE)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "%d probes are under way; try again", MAX_PROBES_AT_ONCE);
    AUTO(probe) probe = calloc(1, sizeof *probe);
    if (!probe)
        return sonde_error_no_memory();
    probe->call = call;
    probe->server = server;
    server->probes++;
    TRY(bell_init(&probe->bell));
    probe->rung = event_new(server->base, probe->bell.fd, EV_READ | EV_PERSIST, on_progress, probe);
    probe->deadline = evtimer_new(server->base, on_progress, probe);
    if (!probe->rung || !probe->deadline || event_add(probe->rung, NULL) < 0)
        return sonde_error_no_memory();
    timer_set(probe->deadline, server->settings->start_timeout);
    VEC_EACH(entry, &server->registry.entries)
        TRY(begin_plugin(probe, entry));
    call->cancelled = on_cancelled;
    call->keeper = TAKE(probe);
    return NULL;
}

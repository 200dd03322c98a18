// What a session says about itself: to its reader, in responses, and in events.
#include "common/text.h"
#include "proto/clocks.h"
#include "proto/message.h"
#include "server/session/sessions.h"

enum {
    PLUGIN_STATE_FIELD = 4
}; // Of SubscribeProfilerEvtResponse.

static bool add_plugin_lanes(const struct session *session, uint32_t field, struct feed *feed)
{
    bool added = true;
    VEC_EACH(slot, &session->slots)
        if (!slot->skipped)
            added &= vec_push(&feed->lanes, (struct feed_lane){ slot->outbox, field });
    return added;
}

struct sonde_error *session_open_recorder_feed(const struct session *session, struct feed *feed)
{
    bool added = add_plugin_lanes(session, FEED_AS_FILE, feed) &&
                 vec_push(&feed->lanes, (struct feed_lane){ session->journal, FEED_AS_FILE });
    return added ? NULL : sonde_error_no_memory();
}

struct sonde_error *session_open_feed(const struct session *session, uint32_t data_field, struct feed *feed)
{
    bool added = session->snapshots
                     ? vec_push(&feed->lanes, (struct feed_lane){ session->snapshots, feed->status_field })
                     : add_plugin_lanes(session, data_field, feed);
    if (session->output)
        added &= vec_push(&feed->lanes, (struct feed_lane){ session->output, feed->status_field });
    added &= vec_push(&feed->lanes, (struct feed_lane){ session->journal, feed->status_field });
    return added ? NULL : sonde_error_no_memory();
}

struct sonde_error *session_header(const struct session *session, Pb__SessionHeader **ret)
{
    AUTO_FREE char **sources = calloc(session->slots.count, sizeof *sources);
    if (!sources)
        return sonde_error_no_memory();
    Pb__ClockSnapshot clocks = clocks_to_message(&session->timebase.clocks);
    Pb__SessionHeader header = PB__SESSION_HEADER__INIT;
    header.format_version = TRACE_FORMAT_VERSION;
    header.clocks = &clocks;
    header.device = (Pb__DeviceDescription *)session->table->device;
    header.session_id = session->id;
    header.name = (char *)session->name;
    header.labels = session->config->labels;
    header.n_labels = session->config->n_labels;
    header.owner = (char *)session->grant.name;
    header.sources = sources;
    VEC_EACH(slot, &session->slots)
        if (!slot->skipped)
            sources[header.n_sources++] = slot->config->name;

    Pb__SessionTarget target;
    Pb__LaunchCommand launch;
    if (session->request->target) {
        target = *session->request->target;
        target.n_held_argv = MIN(target.n_held_argv, target.hide_arguments ? 1 : SIZE_MAX);
        header.target = &target;
    }
    if (header.target && target.launch) {
        launch = *target.launch;
        launch.n_env = 0;
        launch.n_argv = MIN(launch.n_argv, target.hide_arguments ? 1 : SIZE_MAX);
        target.launch = &launch;
    }
    return message_copy(&header.base, ret);
}

void session_put_configs(const struct session *session, uint32_t field, struct buf *out)
{
    VEC_EACH(slot, &session->slots) {
        if (slot->skipped)
            continue;
        SCOPED(buf) name = { 0 };
        buf_printf(&name, "%s" RECORD_CONFIG_SUFFIX, slot->config->name);
        struct record record = {
            .name = buf_bytes(&name),
            .payload = buf_bytes(&slot->effective_config),
            .sample_interval = slot->config->sample_interval,
        };
        feed_put_record(out, field, &record);
        out->failed |= name.failed;
    }
}

static void put_state(const struct session *session, const struct session_slot *slot,
                      Pb__ProfilerPluginState__Event event, uint32_t field, struct buf *out)
{
    SCOPED(buf) code = { 0 };
    SCOPED(buf) detail = { 0 };
    if (slot->error) {
        buf_printf(&code, "%d", (int)slot->error->code);
        text_append_printable(&detail, slot->error->message, strlen(slot->error->message));
    }
    Pb__ProfilerPluginState state = PB__PROFILER_PLUGIN_STATE__INIT;
    state.name = slot->config->name;
    state.version = (char *)slot->entry->plugin.version;
    state.state = session->in_run && slot->instance ? PB__PROFILER_PLUGIN_STATE__STATE__IN_SESSION
                                                    : PB__PROFILER_PLUGIN_STATE__STATE__LOADED;
    state.event = event;
    state.error_code = (char *)buf_string(&code);
    state.event_detail = (char *)buf_string(&detail);
    state.produced_events = outbox_status(slot->outbox).produced;
    message_put(out, field, &state.base);
}

void session_put_plugin_status(const struct session *session, uint32_t field, struct buf *out)
{
    VEC_EACH(slot, &session->slots) {
        Pb__ProfilerPluginState__Event event = PB__PROFILER_PLUGIN_STATE__EVENT__PLUGIN_LOAD_SUCC;
        if (slot->error)
            event = slot->skipped ? PB__PROFILER_PLUGIN_STATE__EVENT__PLUGIN_ERR
                                  : PB__PROFILER_PLUGIN_STATE__EVENT__RUNNING_ERR;
        put_state(session, slot, event, field, out);
    }
}

void session_log_event(struct session *session, const struct session_slot *slot, Pb__ProfilerPluginState__Event event)
{
    put_state(session, slot, event, PLUGIN_STATE_FIELD, &session->plugin_events);
}

void session_add_history(const struct session *session, const struct grant *client, const char *action)
{
    SCOPED(buf) subject = { 0 };
    SCOPED(buf) detail = { 0 };
    if (*session->name)
        buf_append_string(&subject, session->name);
    else
        buf_printf(&subject, "session %u", session->id);
    VEC_EACH(slot, &session->slots)
        buf_printf(&detail, "%s%s", detail.size ? ", " : "", slot->config->name);
    const Pb__SessionTarget *target = session->request->target;
    for (size_t i = 0; target && i < target->n_pids; i++)
        buf_printf(&detail, "; pid %d", target->pids[i]);
    for (size_t i = 0; target && i < target->n_process_names; i++)
        buf_printf(&detail, "; process %s", target->process_names[i]);
    for (size_t i = 0; target && target->launch && i < target->launch->n_argv; i++) {
        buf_append_string(&detail, i ? " " : "; launch ");
        text_append_printable(&detail, target->launch->argv[i].data, target->launch->argv[i].len);
    }
    history_add(session->table->historian, session->table->store, client->name, action, buf_string(&subject),
                buf_string(&detail));
}

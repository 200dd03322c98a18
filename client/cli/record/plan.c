#include "client/cli/record/plan.h"

#include "common/clock.h"

enum {
    PAGE_BYTES = 4096
};

void plan_init(struct plan *plan)
{
    *plan = (struct plan){
        .session = PB__PROFILER_SESSION_CONFIG__INIT,
        .target = PB__SESSION_TARGET__INIT,
        .launch = PB__LAUNCH_COMMAND__INIT,
    };
}

void plan_deinit(struct plan *plan)
{
    VEC_EACH(plugin, &plan->added)
        message_destroy(*plugin);
    vec_deinit(&plan->added);
    VEC_EACH(label, &plan->labels)
        message_destroy(*label);
    vec_deinit(&plan->labels);
    vec_deinit(&plan->env);
    vec_deinit(&plan->argv);
    vec_deinit(&plan->process_names);
    vec_deinit(&plan->pids);
    message_destroy(TAKE(plan->from_file));
}

void plan_use_file(struct plan *plan, Pb__CreateSessionRequest *request)
{
    plan->from_file = request;
    if (request->session_config)
        plan->session = *request->session_config;
}

bool plan_has_target(const struct plan *plan)
{
    return plan->pids.count || plan->process_names.count || plan->argv.count;
}

struct sonde_error *plan_add_label(struct plan *plan, const char *text)
{
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not of the form KEY=value", text);
    AUTO_FREE char *key = strndup(text, (size_t)(equals - text));
    if (!key || !vec_reserve(&plan->labels, 1))
        return sonde_error_no_memory();
    Pb__Label label = PB__LABEL__INIT;
    label.key = key;
    label.value = (char *)equals + 1;
    TRY(message_copy(&label.base, &plan->labels.items[plan->labels.count]));
    plan->labels.count++;
    return NULL;
}

static size_t count_in_file(const struct plan *plan)
{
    return plan->from_file ? plan->from_file->n_plugin_configs : 0;
}

size_t plan_plugin_count(const struct plan *plan)
{
    return count_in_file(plan) + plan->added.count;
}

static Pb__ProfilerPluginConfig *plugin_at(const struct plan *plan, size_t index)
{
    size_t in_file = count_in_file(plan);
    return index < in_file ? plan->from_file->plugin_configs[index] : plan->added.items[index - in_file];
}

const Pb__ProfilerPluginConfig *plan_find_plugin(const struct plan *plan, const char *name)
{
    for (size_t i = 0; i < plan_plugin_count(plan); i++)
        if (strcmp(plugin_at(plan, i)->name, name) == 0)
            return plugin_at(plan, i);
    return NULL;
}

struct sonde_error *plan_add_plugin(struct plan *plan, const char *name, uint64_t interval,
                                    const ProtobufCMessage *config)
{
    if (plan_find_plugin(plan, name))
        return NULL;
    SCOPED(buf) data = { 0 };
    message_pack(config, &data);
    if (data.failed || !vec_reserve(&plan->added, 1))
        return sonde_error_no_memory();
    Pb__ProfilerPluginConfig plugin = PB__PROFILER_PLUGIN_CONFIG__INIT;
    plugin.name = (char *)name;
    plugin.sample_interval = (uint32_t)(interval / NS_PER_MS);
    plugin.config_data = binary_of_bytes(buf_bytes(&data));
    plugin.optional = plan->optional;
    TRY(message_copy(&plugin.base, &plan->added.items[plan->added.count]));
    plan->added.count++;
    return NULL;
}

static Pb__SessionTarget target_of(const struct plan *plan, int32_t held_pid, Pb__LaunchCommand *launch)
{
    Pb__SessionTarget target = plan->target;
    target.pids = plan->pids.items;
    target.n_pids = plan->pids.count;
    target.process_names = plan->process_names.items;
    target.n_process_names = plan->process_names.count;
    target.stop_on_exit = !plan->argv.count;
    target.held_pid = held_pid;
    if (held_pid) {
        target.held_argv = plan->argv.items;
        target.n_held_argv = plan->argv.count;
    } else if (plan->argv.count) {
        *launch = plan->launch;
        launch->argv = plan->argv.items;
        launch->n_argv = plan->argv.count;
        launch->env = plan->env.items;
        launch->n_env = plan->env.count;
        target.launch = launch;
    }
    return target;
}

struct sonde_error *plan_request(const struct plan *plan, int32_t held_pid, Pb__CreateSessionRequest **ret)
{
    size_t count = plan_plugin_count(plan);
    AUTO_FREE Pb__ProfilerPluginConfig **plugins = calloc(count + 1, sizeof(void *));
    AUTO_FREE Pb__ProfilerSessionConfig__BufferConfig **buffers = calloc(count + 1, sizeof(void *));
    if (!plugins || !buffers)
        return sonde_error_no_memory();
    for (size_t i = 0; i < count; i++)
        plugins[i] = plugin_at(plan, i);

    Pb__ProfilerSessionConfig session = plan->session;
    if (plan->labels.count) {
        session.labels = plan->labels.items;
        session.n_labels = plan->labels.count;
    }
    Pb__ProfilerSessionConfig__BufferConfig ring = PB__PROFILER_SESSION_CONFIG__BUFFER_CONFIG__INIT;
    if (plan->ring_size) {
        ring.pages = (uint32_t)howmany(plan->ring_size, PAGE_BYTES);
        buffers[0] = &ring;
        session.buffers = buffers;
        session.n_buffers = 1;
    } else if (session.n_buffers > 1 && session.n_buffers == count_in_file(plan)) {
        // The file has a buffer for each of its plugins. Those that flags have added get one like the last.
        for (size_t i = 0; i < count; i++)
            buffers[i] = session.buffers[MIN(i, session.n_buffers - 1)];
        session.buffers = buffers;
        session.n_buffers = count;
    }

    Pb__LaunchCommand launch;
    Pb__SessionTarget target = target_of(plan, held_pid, &launch);
    Pb__CreateSessionRequest request = PB__CREATE_SESSION_REQUEST__INIT;
    request.request_id = 1;
    request.session_config = &session;
    request.plugin_configs = plugins;
    request.n_plugin_configs = count;
    request.target = plan_has_target(plan) ? &target : plan->from_file ? plan->from_file->target : NULL;
    return message_copy(&request.base, ret);
}

struct sonde_error *plan_start_recording(struct sonde_client *client, const Pb__CreateSessionRequest *request,
                                         const struct sonde_recording_callbacks *callbacks, void *context,
                                         struct sonde_recording **ret)
{
    SCOPED(buf) encoded = { 0 };
    TRY(message_encode(&request->base, &encoded));
    return sonde_recording_create(client, public_bytes(buf_bytes(&encoded)), callbacks, context, ret);
}

#include "client/cli/record/detach.h"

#include <limits.h>
#include <time.h>

#include "common/log.h"
#include "common/text.h"
#include "proto/plugin_schemas.h"

// Until it has started, a session that we lose touch with must not stay for ever.
enum {
    KEEP_ALIVE_UNTIL_START_MS = 60000
};

static void configure(const struct record_options *options, Pb__ProfilerSessionConfig *session, char stamp[32])
{
    session->session_mode = PB__PROFILER_SESSION_CONFIG__MODE__OFFLINE;
    session->keep_alive_time = KEEP_ALIVE_UNTIL_START_MS;
    if (options->max_size_kib)
        session->result_max_size = options->max_size_kib;
    if (options->part_size_mib)
        session->split_file_max_size_mb = options->part_size_mib;
    if (options->parts_kept)
        session->split_file_max_num = options->parts_kept;
    session->split_file |= options->part_size_mib || options->parts_kept;
    if (options->output)
        session->result_file = (char *)options->output;
    if (!*session->result_file) {
        strftime(stamp, 32, "%Y%m%d-%H%M%S", localtime(&(time_t){ time(NULL) }));
        session->result_file = stamp;
    }
}

// On this machine the command gets our folder and our variables, as it would without --detach.
static struct sonde_error *inherit_surroundings(struct plan *plan, char cwd[PATH_MAX])
{
    if (!realpath(plan->launch.cwd.data ? (const char *)plan->launch.cwd.data : ".", cwd))
        return sonde_error_errno("find the command's folder");
    plan->launch.cwd = binary_of_bytes(bytes_of_string(cwd));
    // Of two with the same name the later counts, so those of --env are added once more.
    size_t given = plan->env.count;
    bool added = true;
    for (char **variable = environ; *variable; variable++)
        if (**variable != '=' && strchr(*variable, '='))
            added &= vec_push(&plan->env, binary_of_bytes(bytes_of_string(*variable)));
    for (size_t i = 0; i < given; i++) {
        ProtobufCBinaryData variable = plan->env.items[i];
        added &= vec_push(&plan->env, variable);
    }
    return added ? NULL : sonde_error_no_memory();
}

static struct sonde_error *start(struct remote *remote, uint32_t session_id)
{
    Pb__StartSessionRequest request = PB__START_SESSION_REQUEST__INIT;
    request.session_id = session_id;
    request.detach = true;
    AUTO_PB(Pb__StartSessionResponse) response = NULL;
    struct sonde_error *err =
        remote_call(remote, "StartSession", &request.base, &pb__start_session_response__descriptor, &response);
    if (err) {
        Pb__DestroySessionRequest destroy = PB__DESTROY_SESSION_REQUEST__INIT;
        destroy.session_id = session_id;
        sonde_error_destroy(remote_call(remote, "DestroySession", &destroy.base, NULL, NULL));
        return err;
    }
    for (size_t i = 0; i < response->n_notes; i++)
        log_info("note: %s: %s", plugin_label(response->notes[i]->source).text, response->notes[i]->text);
    return NULL;
}

struct sonde_error *detach_recording(struct record_options *options)
{
    struct remote *remote = &options->remote;
    char stamp[32], cwd[PATH_MAX];
    configure(options, &options->plan.session, stamp);
    if (options->command && remote_is_this_machine(remote))
        TRY(inherit_surroundings(&options->plan, cwd));
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    TRY(plan_request(&options->plan, 0, &request));
    AUTO_PB(Pb__CreateSessionResponse) created = NULL;
    TRY(remote_call(remote, "CreateSession", &request->base, &pb__create_session_response__descriptor, &created));
    TRY(start(remote, created->session_id));

    SCOPED(buf) name = { 0 };
    text_append_printable(&name, created->name, strlen(created->name));
    puts(buf_string(&name));
    bool is_armed = request->session_config->flight_recorder;
    log_info("%s on %s; 'sonde stop %s' ends it, and 'sonde pull %s' fetches %s", is_armed ? "armed" : "recording",
             remote_label(remote), created->name, created->name, is_armed ? "its snapshots" : "it");
    return NULL;
}

// hisysevent-plugin: processes that start, exit and crash, OOM kills, kernel warnings and hotplug.
#include "plugins/builtin.h"
#include "plugins/sysevent/connector.h"
#include "plugins/sysevent/hotplug.h"
#include "plugins/sysevent/kernel.h"
#include "plugins/sysevent/scanner.h"
#include "proto/hisysevent.pb-c.h"

enum {
    MESSAGES_PER_TURN = 1024,
    LAST_TURNS = 32, // More than the sockets hold.
};

#define WITHOUT_CONNECTOR "processes are looked for every 100 ms, which misses short ones and most exit statuses: %s"

struct sysevents {
    const struct sonde_host *host;
    struct events events;
    struct processes processes; // Its `proc_fd` is -1 if they are not wanted.
    struct connector connector;
    struct kernel_faults kernel;
    struct broadcast uevents;
    bool needs_repair;
};

// Reads a bounded amount of each source. True if there is more.
static bool read_sources(struct sysevents *sources)
{
    bool processes = true, kernel = true, devices = true;
    for (int i = 0; i < MESSAGES_PER_TURN && (processes || kernel || devices); i++) {
        processes = processes && connector_read(&sources->connector, &sources->processes);
        kernel = kernel && kernel_faults_read(&sources->kernel, &sources->events);
        devices = devices && hotplug_read(&sources->uevents, &sources->events);
    }
    return processes || kernel || devices;
}

static int sysevent_flush(void *state)
{
    struct sysevents *sources = state;
    struct processes *processes = &sources->processes;
    uint64_t now = clock_boottime();
    bool more = true;
    for (int i = 0; more && i < LAST_TURNS; i++)
        more = read_sources(sources);
    broadcast_count_loss(&sources->uevents, sources->host);
    sources->needs_repair |= broadcast_count_loss(&sources->connector.socket, sources->host);
    if (processes->proc_fd >= 0) {
        if (sources->connector.socket.fd < 0) {
            scan_processes(processes, SCAN_CHANGES);
        } else if (sources->needs_repair && !more) {
            scan_processes(processes, SCAN_REPAIR);
            sources->needs_repair = false;
        }
        processes_follow_targets(processes);
    }
    sources->events.batch.failed |= processes->failed;
    return plugin_status(sources->host, line_batch_publish(&sources->events.batch, now));
}

static int sysevent_run(void *state)
{
    struct sysevents *sources = state;
    for (uint64_t due = 0;;) {
        if (clock_boottime() >= due) {
            due = clock_boottime() + LINE_BATCH_PERIOD;
            int status = sysevent_flush(sources);
            if (status != SONDE_PLUGIN_OK)
                return status;
        }
        read_sources(sources);
        struct pollfd fds[] = {
            kernel_log_pollfd(&sources->kernel.log),
            { .fd = sources->connector.socket.fd, .events = POLLIN },
            { .fd = sources->uevents.fd, .events = POLLIN },
        };
        if (!sources->host->wait(sources->host, fds, COUNT_OF(fds), due))
            return SONDE_PLUGIN_OK;
    }
}

static int sysevent_start(void *state)
{
    struct sysevents *sources = state;
    const struct sonde_host *host = sources->host;
    sources->events.batch.watermark = clock_boottime();
    kernel_log_start(&sources->kernel.log);
    if (sources->uevents.fd >= 0) { // A new socket has none of the events since prepare.
        broadcast_deinit(&sources->uevents);
        int status = plugin_status(host, hotplug_open(&sources->uevents, host));
        if (status != SONDE_PLUGIN_OK)
            return status;
    }
    if (sources->processes.proc_fd < 0)
        return SONDE_PLUGIN_OK;
    AUTO(sonde_error) err = connector_open(&sources->connector, host);
    if (err)
        host->note(host, WITHOUT_CONNECTOR, err->message);
    scan_processes(&sources->processes, SCAN_FIRST);
    processes_follow_targets(&sources->processes);
    return err ? SONDE_PLUGIN_OK
               : plugin_status(host, triggers_init(&sources->processes.triggers, host, TRIGGER_ON(RULE_NO_CRASH)));
}

static void sysevent_stop(void *state)
{
    struct sysevents *sources = state;
    broadcast_deinit(&sources->uevents);
    kernel_log_deinit(&sources->kernel.log);
    connector_deinit(&sources->connector);
    processes_deinit(&sources->processes);
    events_deinit(&sources->events);
    free(sources);
}

// What was asked for by name must be there. The rest is left out with a note.
static struct sonde_error *tolerate(const struct sysevents *sources, const char *what, struct sonde_error *err)
{
    if (!err || sources->events.is_chosen)
        return err;
    sources->host->note(sources->host, "without %s: %s", what, err->message);
    sonde_error_destroy(err);
    return NULL;
}

static struct sonde_error *configure(struct sysevents *sources, const void *data, size_t size)
{
    const struct sonde_host *host = sources->host;
    struct events *events = &sources->events;
    AUTO_PB(Pb__HisyseventConfig) config = NULL;
    TRY(plugin_unpack_config(&pb__hisysevent_config__descriptor, data, size, &config));
    events->batch.max_per_second = config->max_per_second;
    TRY(events_choose(events, config->subscribe_domain, config->subscribe_event));
    if (events_want(events, DOMAIN_PROCESS) && (sources->processes.proc_fd = plugin_open_dir(host, "/proc")) < 0)
        TRY(tolerate(sources, "processes", sonde_error_errno("open /proc")));
    if (events_want(events, DOMAIN_KERNEL) || events_want(events, DOMAIN_MEMORY))
        TRY(tolerate(sources, "OOM kills and kernel warnings", kernel_log_open(&sources->kernel.log, host)));
    if (events_want(events, DOMAIN_DEVICE))
        TRY(tolerate(sources, "hotplug", hotplug_open(&sources->uevents, host)));
    return NULL;
}

static int sysevent_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    struct sysevents *sources = malloc(sizeof *sources);
    if (!sources)
        return plugin_status(host, sonde_error_no_memory());
    *sources = (struct sysevents){
        .host = host,
        .events.batch.host = host,
        .processes = { host, &sources->events, .proc_fd = -1 },
        .connector.socket.fd = -1,
        .kernel.log.fd = -1,
        .uevents.fd = -1,
    };
    int status = plugin_status(host, configure(sources, config, size));
    if (status == SONDE_PLUGIN_OK)
        *state = sources;
    else
        sysevent_stop(sources);
    return status;
}

static int sysevent_probe(const struct sonde_host *host)
{
    void *state = NULL;
    int status = sysevent_prepare(host, "", 0, &state);
    if (!state)
        return status;
    AUTO(sonde_error) err = connector_open(&((struct sysevents *)state)->connector, host);
    if (err)
        host->note(host, WITHOUT_CONNECTOR, err->message);
    sysevent_stop(state);
    return SONDE_PLUGIN_OK;
}

const struct sonde_plugin sysevent_plugin = {
    PLUGIN_BUILTIN("hisysevent-plugin"),
    .summary = "Starts, exits and crashes of processes, OOM kills, kernel warnings and hotplug",
    .probe = sysevent_probe,
    .prepare = sysevent_prepare,
    .start = sysevent_start,
    .run = sysevent_run,
    .flush = sysevent_flush,
    .stop = sysevent_stop,
};

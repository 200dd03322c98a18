// sonde farm lease: runs a script while no other job can use its devices.
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "client/cli/farm/holding.h"
#include "client/cli/signals.h"
#include "common/log.h"
#include "common/text.h"
#include "common/units.h"

#define TICK (100 * NS_PER_MS)

static const char help[] =
    "usage: sonde farm lease [--tag TAG] [--count N] [--wait 10m] [OPTION...] -- SCRIPT [ARGUMENT...]\n"
    "\n"
    "Runs SCRIPT while no other job can record on some devices. In it, 'sonde farm' works on those devices,\n"
    "SONDE_LEASE_DEVICES has their names, and SONDE_DEVICE is the device if there is just one. Exits as SCRIPT does,\n"
    "or with 1 if the devices cannot be had or one is lost.\n"
    "\n"
    "  --count N|all         how many (default: those named with --device, or else 1)\n"
    "  --wait DURATION       how long to wait for that many to be free (default: not at all)\n"
    "  --ttl 1m              how long the lease outlasts this program, and a device's boot\n"
    "  --job TEXT            what others see (default: who runs it where)\n"
    "\n" FLEET_HELP;

enum {
    TOKEN_BYTES = 16,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL = 128
};

struct job {
    struct fleet fleet;
    struct holding holding;
    uint64_t count, patience, period; // A count of UINT64_MAX is all.
    char **script;
    struct buf token, description, names;
    struct ending_signals signals;
    pid_t pid;
    int status;
    bool has_lost;
};

static void job_deinit(struct job *job)
{
    holding_deinit(&job->holding);
    ending_signals_deinit(&job->signals);
    fleet_deinit(&job->fleet);
    buf_deinit(&job->token);
    buf_deinit(&job->description);
    buf_deinit(&job->names);
}

static struct sonde_error *take_option(struct job *job, int option, const char *value)
{
    switch (option) {
    case 'n':
        job->count = UINT64_MAX;
        return strcmp(value, "all") == 0
                   ? NULL
                   : sonde_error_wrap(units_parse_count(value, 1, UINT32_MAX, &job->count), "--count");
    case 'w':
        return sonde_error_wrap(units_parse_duration(value, &job->patience), "--wait");
    case 'p':
        TRY(sonde_error_wrap(units_parse_duration(value, &job->period), "--ttl"));
        if (job->period < NS_PER_S || job->period > 24 * NS_PER_S * 60 * 60)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "--ttl has to be from 1s to 24h");
        return NULL;
    default:
        if (strlen(value) > 256 || !text_is_utf8(value))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "--job takes up to 256 bytes of UTF-8");
        buf_clear(&job->description);
        buf_append_string(&job->description, value);
        return NULL;
    }
}

static void describe(struct job *job)
{
    const struct passwd *user = getpwuid(getuid());
    struct utsname machine = { 0 };
    uname(&machine);
    buf_printf(&job->description, "%.64s (%.32s@%s, pid %d)", basename(job->script[0]), user ? user->pw_name : "?",
               machine.nodename, (int)getpid());
    text_repair_utf8((char *)job->description.data, job->description.size);
}

static void add_name(struct job *job, const struct member *member)
{
    buf_printf(&job->names, "%s%s", job->names.size ? " " : "", member->entry->name);
}

// Returns only if the script cannot be run.
static int become_script(struct job *job)
{
    const char *names = buf_string(&job->names);
    AUTO_FREE char *certs = job->fleet.certs ? realpath(job->fleet.certs, NULL) : NULL;
    if (setenv("SONDE_LEASE", buf_string(&job->token), true) == 0 && setenv(LEASED_DEVICES, names, true) == 0 &&
        (strchr(names, ' ') || setenv("SONDE_DEVICE", names, true) == 0) &&
        (!certs || setenv("SONDE_CERTS", certs, true) == 0))
        execvp(job->script[0], job->script);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    cli_fail(sonde_error_errno("run %s", job->script[0]));
    return status;
}

// To wait for more devices while the outer job holds some could deadlock, so an inner one only picks among those.
static int run_inside_lease(struct job *job, const char *token)
{
    size_t found = 0;
    VEC_EACH(member, &job->fleet.members)
        if (fleet_lease_covers(member->entry->name) && found++ < job->holding.wanted)
            add_name(job, member);
    if (found < job->holding.wanted)
        return cli_fail(sonde_error_create(SONDE_FAILED_PRECONDITION,
                                           "this runs inside a lease, which has only %zu of the %zu devices; lease "
                                           "all that the job needs at once",
                                           found, job->holding.wanted));
    buf_append_string(&job->token, token);
    return become_script(job);
}

static void on_signal(evutil_socket_t signal_number, short what, void *argument)
{
    struct job *job = argument;
    // The terminal sends Ctrl-C to the script itself, and a second one would tell sonde in there to give up.
    bool has_key = signal_number == SIGINT || signal_number == SIGQUIT;
    AUTO_FD terminal = has_key ? open("/dev/tty", O_RDONLY | O_CLOEXEC) : -1;
    if (!job->pid) {
        job->holding.interrupted = true;
        event_base_loopbreak(job->fleet.base);
    } else if (terminal < 0 || tcgetpgrp(terminal) != getpgrp()) {
        kill(job->pid, signal_number);
    }
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    struct job *job = argument;
    struct sonde_error *err = holding_renew(&job->holding);
    if (err && !job->has_lost)
        kill(job->pid, SIGTERM);
    job->has_lost |= cli_fail(sonde_error_hint(err, "stopping %s", job->script[0])) != EXIT_DONE;
    int status;
    if (waitpid(job->pid, &status, WNOHANG) != job->pid)
        return;
    job->status = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL + WTERMSIG(status);
    job->pid = 0;
    event_base_loopbreak(job->fleet.base);
}

static struct sonde_error *run_script(struct job *job)
{
    AUTO(event) tick = event_new(job->fleet.base, -1, EV_PERSIST, on_tick, job);
    if (!tick || job->names.failed)
        return sonde_error_no_memory();
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return sonde_error_errno("run %s", job->script[0]);
    if (pid == 0) {
        ending_signals_restore(&job->signals);
        signal(SIGTERM, SIG_DFL);
        // Nobody renews the lease for a script that outlives us.
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        _exit(getppid() == parent ? become_script(job) : EXIT_FAILED);
    }
    job->pid = pid;
    timer_set(tick, TICK);
    event_base_dispatch(job->fleet.base);
    return NULL;
}

static struct sonde_error *lease_and_run(struct job *job)
{
    uint8_t secret[TOKEN_BYTES];
    if (getrandom(secret, sizeof secret, 0) != sizeof secret)
        return sonde_error_errno("draw a random number");
    text_append_hex(&job->token, (struct bytes){ secret, sizeof secret });
    if (!job->description.size)
        describe(job);
    Pb__AcquireLeaseRequest *request = &job->holding.request;
    pb__acquire_lease_request__init(request);
    request->token = (char *)buf_string(&job->token);
    request->job = (char *)buf_string(&job->description);
    request->period_ms = (uint32_t)(job->period / NS_PER_MS);
    TRY(ending_signals_watch(&job->signals, job->fleet.base, on_signal, job));
    TRY(holding_acquire(&job->holding, job->patience));
    VEC_EACH(claim, &job->holding.claims) {
        if (claim->state == CLAIM_HELD)
            add_name(job, claim->member);
        else // It is not called again, and has only so many connections.
            sonde_client_destroy(TAKE(claim->member->client));
    }
    log_info("leased %s", buf_string(&job->names));
    return run_script(job);
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        FLEET_OPTIONS,
        { "count", required_argument, NULL, 'n' },
        { "wait", required_argument, NULL, 'w' },
        { "ttl", required_argument, NULL, 'p' },
        { "job", required_argument, NULL, 'j' },
        { 0 },
    };
    SCOPED(job) job = { .holding.fleet = &job.fleet, .period = 60 * NS_PER_S };
    struct sonde_error *err;
    for (int option; (option = cli_next_option(argc, argv, "+", options)) != -1;)
        if (!fleet_take_option(&job.fleet, option, optarg) && (err = take_option(&job, option, optarg)))
            return cli_usage_error(err);
    if (optind == argc)
        return cli_usage("give a script to run, behind --");
    job.script = argv + optind;
    if ((err = fleet_open(&job.fleet)))
        return cli_fail(err);
    size_t fitting = job.fleet.members.count;
    bool wants_all = job.count == UINT64_MAX || (!job.count && job.fleet.names.count);
    job.holding.wanted = wants_all ? fitting : (size_t)MAX(job.count, 1);
    const char *outer = getenv("SONDE_LEASE");
    if (outer && *outer)
        return run_inside_lease(&job, outer);
    if (job.holding.wanted > fitting)
        return cli_fail(sonde_error_create(SONDE_NOT_FOUND,
                                           "the job needs %zu devices, and the inventory has only %zu that fit",
                                           job.holding.wanted, fitting));
    err = lease_and_run(&job);
    return err ? cli_fail(err) : job.has_lost ? EXIT_FAILED : job.status;
}

const struct command farm_lease_command = {
    .name = "farm lease",
    .summary = "Keep other jobs off some devices while a script runs",
    .help = help,
    .run = run,
};

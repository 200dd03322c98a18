#include "client/cli/record/local_command.h"

#include <errno.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "proto/hilog.pb-c.h"

#define TERMINATION_TIME (2 * NS_PER_S)

static bool logs_output(const struct plan *plan)
{
    const Pb__ProfilerPluginConfig *plugin = plan_find_plugin(plan, "hilog-plugin");
    AUTO_PB(Pb__HilogConfig) config = NULL;
    AUTO(sonde_error) err =
        plugin ? message_unpack(&pb__hilog_config__descriptor, bytes_of_binary(plugin->config_data), &config) : NULL;
    return !err && config && !config->no_output;
}

struct sonde_error *local_command_hold(struct local_command *command, char **argv, struct plan *plan)
{
    command->argv = argv;
    for (char **variable = environ; *variable; variable++)
        if (**variable != '=' && strchr(*variable, '='))
            TRY(environment_put(&command->environment, *variable));
    // These are still the terminated words of our own command line.
    VEC_EACH(variable, &plan->env)
        TRY(environment_put(&command->environment, (const char *)variable->data));
    struct launch_options options = {
        .argv = argv,
        .output = command->output,
        .environment = &command->environment,
        .cwd = (const char *)plan->launch.cwd.data,
    };
    if (logs_output(plan)) {
        TRY(output_tee_open(&command->tee, command->output));
        options.output = command->tee.output;
        plan->target.held_output_fd = command->tee.copy;
    }
    struct sonde_error *err = launch_hold(&options, &command->launch);
    output_tee_hand_over(&command->tee);
    return err;
}

void local_command_deinit(struct local_command *command)
{
    if (command->launch.pid) {
        local_command_end(command, 0);
        if (!command->running)
            kill(command->launch.pid, SIGKILL);
        while (waitpid(command->launch.pid, NULL, 0) < 0 && errno == EINTR)
            ;
        launch_deinit(&command->launch);
    }
    output_tee_deinit(&command->tee);
    environment_deinit(&command->environment);
}

struct sonde_error *local_command_release(struct local_command *command, const Pb__StartSessionResponse *response)
{
    for (size_t i = 0; i < response->n_environment; i++) {
        const Pb__LaunchVariable *variable = response->environment[i];
        TRY(launch_set_variable(&command->launch, variable->name, variable->value, variable->prepend));
    }
    TRY(launch_release(&command->launch));
    TRY(launch_result(&command->launch));
    command->running = true;
    return NULL;
}

static bool check_exit(struct local_command *command, int flags, bool terminated)
{
    siginfo_t info = { 0 };
    if (command->running && !command->exited &&
        waitid(P_PID, (id_t)command->launch.pid, &info, WEXITED | WNOWAIT | flags) == 0 && info.si_pid) {
        command->exited = true;
        output_tee_catch_up(&command->tee);
        command_exit_init(&command->exit, command->argv[0], &info, terminated);
    }
    return command->exited;
}

bool local_command_has_exited(struct local_command *command)
{
    return check_exit(command, WNOHANG, false);
}

static bool exits_within(struct local_command *command, uint64_t time)
{
    uint64_t deadline = clock_boottime() + time;
    while (!check_exit(command, WNOHANG, true) && clock_boottime() < deadline)
        usleep(2000);
    return command->exited;
}

void local_command_end(struct local_command *command, uint64_t grace)
{
    if (!command->running || exits_within(command, grace))
        return;
    kill(command->launch.pid, SIGTERM);
    if (!exits_within(command, TERMINATION_TIME)) {
        kill(command->launch.pid, SIGKILL);
        check_exit(command, 0, true);
    }
}

void local_command_wait(struct local_command *command)
{
    while (command->running && !check_exit(command, 0, false) && errno == EINTR)
        ;
}

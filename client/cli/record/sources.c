#include "client/cli/record/sources.h"

#include <stdio.h>

extern const struct source_family cpu_family;
extern const struct source_family frames_family;
extern const struct source_family ftrace_family;
extern const struct source_family gpu_family;
extern const struct source_family heap_family;
extern const struct source_family http_family;
extern const struct source_family log_family;
extern const struct source_family power_family;
extern const struct source_family probe_family;
extern const struct source_family stats_family;
extern const struct source_family sysevents_family;
extern const struct source_family timing_family;

static const struct source_family *const families[] = {
    // clang-format off
    &stats_family,
    &cpu_family,
    &heap_family,
    &ftrace_family,
    &timing_family,
    &probe_family,
    &gpu_family,
    &power_family,
    &frames_family,
    &http_family,
    &sysevents_family,
    &log_family,
    // clang-format on
};

enum {
    FIRST_OPTION = 0x2000,
    OPTIONS_PER_FAMILY = 64
};

struct sonde_error *sources_init(struct sources *sources, const struct option *own, const struct option *more)
{
    bool added = true;
    // Of two with one name, getopt takes the first.
    for (; more && more->name; more++)
        added &= vec_push(&sources->options, *more);
    for (; own->name; own++)
        added &= vec_push(&sources->options, *own);
    for (size_t i = 0; added && i < COUNT_OF(families); i++) {
        for (const struct option *option = families[i]->options; option->name; option++) {
            int number = FIRST_OPTION + (int)i * OPTIONS_PER_FAMILY + option->val;
            added &= vec_push(&sources->options, (struct option){ option->name, option->has_arg, NULL, number });
        }
        struct source_choice *choice = vec_add(&sources->choices);
        added &= choice && (choice->state = calloc(1, MAX(families[i]->state_size, 1)));
    }
    return added && vec_add(&sources->options) ? NULL : sonde_error_no_memory();
}

void sources_deinit(struct sources *sources)
{
    for (size_t i = 0; i < sources->choices.count; i++) {
        void *state = sources->choices.items[i].state;
        if (state && families[i]->deinit)
            families[i]->deinit(state);
        free(state);
        buf_deinit(&sources->choices.items[i].flags);
        vec_deinit(&sources->choices.items[i].plugins);
    }
    vec_deinit(&sources->choices);
    vec_deinit(&sources->options);
}

struct sonde_error *sources_take_option(struct sources *sources, int option, const char *value)
{
    size_t family = (size_t)(option - FIRST_OPTION) / OPTIONS_PER_FAMILY;
    struct source_choice *choice = &sources->choices.items[family];
    int number = (option - FIRST_OPTION) % OPTIONS_PER_FAMILY;
    choice->chosen = true;
    const struct option *given = families[family]->options;
    while (given->val != number)
        given++;
    char flag[64];
    snprintf(flag, sizeof flag, " --%s", given->name);
    if (!strstr(buf_string(&choice->flags), flag))
        buf_append_string(&choice->flags, flag);
    return families[family]->take_option(choice->state, number, value);
}

bool sources_any_chosen(const struct sources *sources)
{
    VEC_EACH(choice, &sources->choices)
        if (choice->chosen)
            return true;
    return false;
}

struct sonde_error *sources_add_plugins(struct sources *sources, struct plan *plan)
{
    plan->optional = !sources_any_chosen(sources) && !plan_plugin_count(plan);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        struct source_choice *choice = &sources->choices.items[i];
        size_t next = plan->added.count;
        if (plan->optional ? families[i]->by_default : choice->chosen)
            TRY(families[i]->add_plugins(choice->state, plan));
        for (; choice->chosen && next < plan->added.count; next++)
            if (!vec_push(&choice->plugins, plan->added.items[next]->name))
                return sonde_error_no_memory();
    }
    return NULL;
}

struct sonde_error *sources_blame(const struct sources *sources, struct sonde_error *err)
{
    VEC_EACH(choice, &sources->choices)
        VEC_EACH(plugin, &choice->plugins) {
            const char *found = err ? strstr(err->message, *plugin) : NULL;
            if (found && found[strlen(*plugin)] == ':')
                return sonde_error_hint(err, "this source is for%s", buf_string(&choice->flags));
        }
    return err;
}

void sources_print_help(void)
{
    fputs("Sources (default: those marked *, as far as the device can):\n", stdout);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        fputs(families[i]->help, stdout);
}

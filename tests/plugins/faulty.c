// A polled plugin that misbehaves on request. Each sample emits one event: its number, from 1, as a little-endian u64.
//
//     fail: VERB        prepare, start, sample or flush fails with "VERB failed as asked" (stop cannot fail)
//     hang: VERB        prepare, start, sample, flush or stop does not return
//     hang_ms: N        ... until N ms have passed; then it goes on, and uses the host again
//     after: N          the first N samples are free of all faults
//     slow_ms: N        each sample takes this long
//     lose: N           each sample reports N lost events
//     oversized: true   each sample also emits one event that is a byte over the limit
//     trigger: "WHY"    one sample calls trigger
//     note: "TEXT"      prepare sends this note
//     env: "NAME=VALUE" prepare sets a launch variable; with `prepend: true`, in front of the present value
//     hoard: N          each sample defines N bytes and never renews, and fails once the store refuses
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sonde/plugin.h>

enum {
    TOO_LARGE = (3 << 20) + 1,
    TEXT_SIZE = 256,
};

struct faulty {
    const struct sonde_host *host;
    uint64_t samples;
    char fail[TEXT_SIZE], hang[TEXT_SIZE], trigger[TEXT_SIZE], note[TEXT_SIZE], env[TEXT_SIZE];
    uint64_t hang_ms, after, slow_ms, lose, oversized, prepend, hoard;
};

static const struct setting {
    const char *name;
    size_t offset;
    bool is_text;
} settings[] = {
    { "fail", offsetof(struct faulty, fail), true },
    { "hang", offsetof(struct faulty, hang), true },
    { "trigger", offsetof(struct faulty, trigger), true },
    { "note", offsetof(struct faulty, note), true },
    { "env", offsetof(struct faulty, env), true },
    { "hang_ms", offsetof(struct faulty, hang_ms) },
    { "after", offsetof(struct faulty, after) },
    { "slow_ms", offsetof(struct faulty, slow_ms) },
    { "lose", offsetof(struct faulty, lose) },
    { "oversized", offsetof(struct faulty, oversized) },
    { "prepend", offsetof(struct faulty, prepend) },
    { "hoard", offsetof(struct faulty, hoard) },
};

static int parse_line(struct faulty *faulty, const char *line)
{
    char name[32], value[TEXT_SIZE];
    bool parsed = sscanf(line, " %31[a-z_]:%*[ \"]%255[^\"]", name, value) == 2;
    for (size_t i = 0; parsed && i < sizeof settings / sizeof *settings; i++) {
        if (strcmp(settings[i].name, name) != 0)
            continue;
        void *member = (char *)faulty + settings[i].offset;
        if (settings[i].is_text)
            memcpy(member, value, strlen(value) + 1);
        else
            *(uint64_t *)member = strcmp(value, "true") == 0 ? 1 : strtoull(value, NULL, 10);
        return SONDE_PLUGIN_OK;
    }
    return faulty->host->fail(faulty->host, SONDE_PLUGIN_BAD_CONFIG, "'%s' is no setting", line);
}

static int parse_config(struct faulty *faulty, const void *config, size_t size)
{
    char text[4096], *rest;
    snprintf(text, sizeof text, "%.*s", (int)size, size ? (const char *)config : "");
    int status = SONDE_PLUGIN_OK;
    for (char *line = strtok_r(text, "\n", &rest); line && !status; line = strtok_r(NULL, "\n", &rest))
        status = parse_line(faulty, line);
    return status;
}

static int misbehave(struct faulty *faulty, const char *verb)
{
    if (strcmp(faulty->hang, verb) == 0) {
        while (poll(NULL, 0, faulty->hang_ms ? (int)faulty->hang_ms : -1) != 0)
            continue;
        faulty->host->note(faulty->host, "%s woke up", verb);
    }
    if (strcmp(faulty->fail, verb) == 0)
        return faulty->host->fail(faulty->host, SONDE_PLUGIN_FAILED, "%s failed as asked", verb);
    return SONDE_PLUGIN_OK;
}

static int faulty_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    struct faulty faulty = { .host = host };
    int status = parse_config(&faulty, config, size);
    if (*faulty.note)
        host->note(host, "%s", faulty.note);
    char *equals = strchr(faulty.env, '=');
    if (!status && equals) {
        *equals = '\0';
        status = host->launch_environment(host, faulty.env, equals + 1, faulty.prepend);
    }
    if (!status)
        status = misbehave(&faulty, "prepare");
    if (status)
        return status;
    *state = malloc(sizeof faulty);
    if (!*state)
        return host->fail(host, SONDE_PLUGIN_EXHAUSTED, "out of memory");
    memcpy(*state, &faulty, sizeof faulty);
    return SONDE_PLUGIN_OK;
}

static int faulty_start(void *state)
{
    return misbehave(state, "start");
}

static int sample_badly(struct faulty *faulty)
{
    static uint8_t zeros[TOO_LARGE]; // Not const, which would put it in the file.
    const struct sonde_host *host = faulty->host;
    if (faulty->slow_ms)
        poll(NULL, 0, (int)faulty->slow_ms);
    if (faulty->lose)
        host->loss(host, faulty->lose);
    if (faulty->oversized)
        host->emit(host, zeros, sizeof zeros, 1);
    if (*faulty->trigger && faulty->samples == faulty->after + 1)
        host->trigger(host, faulty->trigger);
    if (faulty->hoard && !host->define(host, zeros, faulty->hoard < TOO_LARGE ? (size_t)faulty->hoard : TOO_LARGE))
        return host->fail(host, SONDE_PLUGIN_EXHAUSTED, "the store of definitions is full");
    return misbehave(faulty, "sample");
}

static int faulty_sample(void *state)
{
    struct faulty *faulty = state;
    int status = ++faulty->samples > faulty->after ? sample_badly(faulty) : SONDE_PLUGIN_OK;
    uint64_t number = htole64(faulty->samples);
    if (!status)
        faulty->host->emit(faulty->host, &number, sizeof number, 1);
    return status;
}

static int faulty_flush(void *state)
{
    return misbehave(state, "flush");
}

static void faulty_stop(void *state)
{
    misbehave(state, "stop");
    free(state);
}

const struct sonde_plugin sonde_plugin_descriptor = {
    .size = sizeof(struct sonde_plugin),
    .abi = SONDE_PLUGIN_ABI,
    .name = "faulty-plugin",
    .version = "1.0",
    .summary = "For tests: misbehaves on request",
    .prepare = faulty_prepare,
    .start = faulty_start,
    .sample = faulty_sample,
    .flush = faulty_flush,
    .stop = faulty_stop,
};

// An example of an external plugin: it streams numbered events that refer to defined names. To start your own, copy it:
//
//     cc -shared -fPIC -o plugins/numbers.so numbers.c && sonded --plugin-dir plugins
//
// Its config is text, one `name: value` a line; see `struct config`. Its payloads are little-endian:
//
//     event       u64 number (from 1), u64 BOOTTIME at emit, u32 name id, then bytes that count up from the number
//     definition  u32 id, then the name: "name-K", padded with dots. K is (number - 1) % names, or else the number.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <sonde/plugin.h>

#define NS_PER_S UINT64_C(1000000000)

enum {
    EVENT_HEAD = 20,
    DEFINITION_HEAD = 4,
    MAX_PAYLOAD = 3 << 20,
    BATCH = 64,          // Events between two looks at whether the session goes on.
    RETRY_NS = 500000,   // How long `paced` waits for room.
    IDLE_NS = 100000000, // The longest time without a watermark.
    FILLER_PERIOD = 256,
};

struct config {
    uint64_t rate;      // Events a second; 0 is flat out.
    uint64_t size;      // Bytes in an event.
    uint64_t count;     // Fall silent after this many; 0 is never.
    uint64_t names;     // How many are used in rotation; 0 is a fresh one for every event.
    uint64_t name_size; // Shorter names are padded to this.
    uint64_t paced;     // `true` waits for room in the ring, and so loses nothing.
};

static const struct config defaults = { .rate = 100, .size = 64, .names = 8, .name_size = 16 };

static const struct setting {
    const char *name;
    size_t offset;
    uint64_t min, max;
} settings[] = {
    { "rate", offsetof(struct config, rate), 0, NS_PER_S },
    { "size", offsetof(struct config, size), EVENT_HEAD, MAX_PAYLOAD },
    { "count", offsetof(struct config, count), 0, UINT64_MAX },
    { "names", offsetof(struct config, names), 0, INT32_MAX },
    { "name_size", offsetof(struct config, name_size), 0, MAX_PAYLOAD - DEFINITION_HEAD },
    { "paced", offsetof(struct config, paced), 0, 1 },
};

struct numbers {
    const struct sonde_host *host;
    struct config config;
    uint64_t started;
    uint64_t emitted;
    uint64_t in_generation; // The events emitted since the definitions began afresh.
    uint32_t last_id;
    uint8_t *event, *definition;
    uint8_t *ramp; // 0, 1, 2, ...: every event's filler is a piece of it.
};

static uint64_t boottime(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static void put_little_endian(uint8_t *to, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        to[i] = (uint8_t)(value >> 8 * i);
}

static bool parse_value(const char *text, uint64_t *value)
{
    if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0) {
        *value = *text == 't';
        return true;
    }
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return *text != '-' && !*end && !errno;
}

static int parse_line(const struct sonde_host *host, const char *line, struct config *config)
{
    char name[32], text[32], extra;
    if (sscanf(line, " %31[a-z_] : %31s %c", name, text, &extra) != 2)
        return host->fail(host, SONDE_PLUGIN_BAD_CONFIG, "'%s' is not of the form 'name: value'", line);
    for (const struct setting *setting = settings; setting < settings + sizeof settings / sizeof *settings; setting++) {
        if (strcmp(setting->name, name) != 0)
            continue;
        uint64_t *value = (uint64_t *)((char *)config + setting->offset);
        if (parse_value(text, value) && *value >= setting->min && *value <= setting->max)
            return SONDE_PLUGIN_OK;
        return host->fail(host, SONDE_PLUGIN_BAD_CONFIG, "%s takes %" PRIu64 " to %" PRIu64 ", not '%s'", name,
                          setting->min, setting->max, text);
    }
    host->note(host, "there is no setting '%s'; there are rate, size, count, names, name_size and paced", name);
    return SONDE_PLUGIN_OK;
}

// The config comes from the network, and is not terminated.
static int parse_config(const struct sonde_host *host, const void *text, size_t size, struct config *config)
{
    char *copy = strndup(size ? text : "", size), *rest;
    if (!copy)
        return host->fail(host, SONDE_PLUGIN_EXHAUSTED, "out of memory");
    int status = SONDE_PLUGIN_OK;
    for (char *line = strtok_r(copy, "\n", &rest); line && !status; line = strtok_r(NULL, "\n", &rest))
        status = parse_line(host, line, config);
    free(copy);
    return status;
}

static void numbers_stop(void *state)
{
    struct numbers *numbers = state;
    free(numbers->event);
    free(numbers->definition);
    free(numbers->ramp);
    free(numbers);
}

enum {
    LONGEST_BARE_NAME = sizeof "name-18446744073709551615"
};

static int numbers_prepare(const struct sonde_host *host, const void *text, size_t size, void **state)
{
    struct config config = defaults;
    int status = parse_config(host, text, size, &config);
    if (status != SONDE_PLUGIN_OK)
        return status;
    struct numbers *numbers = malloc(sizeof *numbers);
    if (!numbers)
        return host->fail(host, SONDE_PLUGIN_EXHAUSTED, "out of memory");
    *numbers = (struct numbers){
        .host = host,
        .config = config,
        .event = malloc((size_t)config.size),
        .definition = malloc(DEFINITION_HEAD + LONGEST_BARE_NAME + (size_t)config.name_size),
        .ramp = malloc((size_t)config.size + FILLER_PERIOD),
    };
    if (!numbers->event || !numbers->definition || !numbers->ramp) {
        numbers_stop(numbers);
        return host->fail(host, SONDE_PLUGIN_EXHAUSTED, "out of memory");
    }
    for (size_t i = 0; i < config.size + FILLER_PERIOD; i++)
        numbers->ramp[i] = (uint8_t)i;
    *state = numbers;
    return SONDE_PLUGIN_OK;
}

static bool define_name(struct numbers *numbers, uint32_t id, uint64_t key)
{
    char *name = (char *)numbers->definition + DEFINITION_HEAD;
    size_t size = (size_t)snprintf(name, LONGEST_BARE_NAME, "name-%" PRIu64, key);
    while (size < numbers->config.name_size)
        name[size++] = '.';
    put_little_endian(numbers->definition, id, DEFINITION_HEAD);
    return numbers->host->define(numbers->host, numbers->definition, DEFINITION_HEAD + size);
}

// The id of the next event's name, which is defined on its first use in each generation. 0 if that fails.
static uint32_t next_name(struct numbers *numbers)
{
    if (numbers->host->renew(numbers->host))
        numbers->in_generation = 0;
    uint64_t names = numbers->config.names, turn = numbers->in_generation++;
    if (names && turn >= names)
        return (uint32_t)(numbers->last_id - names + 1 + turn % names);
    uint32_t id = ++numbers->last_id;
    return define_name(numbers, id, names ? numbers->emitted % names : numbers->emitted + 1) ? id : 0;
}

static int emit_event(struct numbers *numbers, uint64_t now)
{
    const struct sonde_host *host = numbers->host;
    uint32_t id = next_name(numbers);
    if (!id)
        return host->fail(host, SONDE_PLUGIN_EXHAUSTED, "there is no room to define a name; lower name_size");
    uint64_t number = ++numbers->emitted;
    size_t size = (size_t)numbers->config.size;
    put_little_endian(numbers->event, number, 8);
    put_little_endian(numbers->event + 8, now, 8);
    put_little_endian(numbers->event + 16, id, 4);
    memcpy(numbers->event + EVENT_HEAD, numbers->ramp + number % FILLER_PERIOD, size - EVENT_HEAD);
    host->emit(host, numbers->event, size, 1);
    return SONDE_PLUGIN_OK;
}

static uint64_t next_event_time(const struct numbers *numbers, uint64_t now)
{
    const struct config *config = &numbers->config;
    uint64_t emitted = numbers->emitted;
    if (config->count && emitted == config->count)
        return SONDE_FOREVER;
    if (config->paced && numbers->host->room(numbers->host) < config->size)
        return now + RETRY_NS;
    if (!config->rate)
        return now;
    return numbers->started + emitted / config->rate * NS_PER_S + emitted % config->rate * NS_PER_S / config->rate;
}

static int numbers_run(void *state)
{
    struct numbers *numbers = state;
    const struct sonde_host *host = numbers->host;
    uint64_t now = numbers->started = boottime(), due;
    do {
        for (int i = 0; i < BATCH; i++) {
            now = boottime();
            due = next_event_time(numbers, now);
            if (due > now)
                break;
            int status = emit_event(numbers, now);
            if (status != SONDE_PLUGIN_OK)
                return status;
        }
        // Events carry the time of their emit, so none can be older than now.
        host->watermark(host, now);
    } while (host->wait(host, NULL, 0, due < now + IDLE_NS ? due : now + IDLE_NS));
    return SONDE_PLUGIN_OK;
}

const struct sonde_plugin sonde_plugin_descriptor = {
    .size = sizeof(struct sonde_plugin),
    .abi = SONDE_PLUGIN_ABI,
    .name = "numbers-plugin",
    .version = "1.0",
    .summary = "An example: numbered events at a chosen rate and size",
    .prepare = numbers_prepare,
    .run = numbers_run,
    .stop = numbers_stop,
};

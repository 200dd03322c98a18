#include "client/cli/farm/fleet.h"

#include <sys/resource.h>

#include "common/log.h"
#include "common/text.h"
#include "common/units.h"

#define DEFAULT_TIMEOUT (10 * NS_PER_S)

bool fleet_take_option(struct fleet *fleet, int option, const char *value)
{
    struct sonde_error *err = NULL;
    switch (option) {
    case FLEET_OPTION_TAG:
        err = vec_push(&fleet->tags, value) ? NULL : sonde_error_no_memory();
        break;
    case FLEET_OPTION_DEVICE:
        err = vec_push(&fleet->names, value) ? NULL : sonde_error_no_memory();
        break;
    case FLEET_OPTION_CERTS:
        fleet->certs = value;
        break;
    case FLEET_OPTION_TIMEOUT:
        err = sonde_error_wrap(units_parse_duration(value, &fleet->timeout), "--timeout");
        if (!err && !fleet->timeout)
            exit(cli_usage("--timeout has to be longer than 0"));
        break;
    default:
        return false;
    }
    if (err)
        exit(cli_usage_error(err));
    return true;
}

void fleet_parse_options(struct fleet *fleet, int argc, char **argv, enum sheet_format *format)
{
    static const struct option options[] = {
        FLEET_OPTIONS,
        { "format", required_argument, NULL, FLEET_OPTION_FORMAT },
        { 0 },
    };
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;) {
        struct sonde_error *err = fleet_take_option(fleet, option, optarg) ? NULL : sheet_parse_format(optarg, format);
        if (err)
            exit(cli_usage_error(err));
    }
    for (int i = optind; i < argc; i++)
        fleet_take_option(fleet, FLEET_OPTION_DEVICE, argv[i]);
}

static bool has_tag(const struct sonde_inventory_entry *entry, const char *wanted)
{
    for (const char *const *tag = entry->tags; *tag; tag++)
        if (strcmp(*tag, wanted) == 0)
            return true;
    return false;
}

bool fleet_lease_covers(const char *name)
{
    const char *word = getenv(LEASED_DEVICES);
    if (!word || !*word)
        return true;
    for (size_t size; *word; word += size + strspn(word + size, " "))
        if ((size = strcspn(word, " ")) == strlen(name) && memcmp(word, name, size) == 0)
            return true;
    return false;
}

static bool is_picked(const struct fleet *fleet, const struct sonde_inventory_entry *entry)
{
    VEC_EACH(tag, &fleet->tags)
        if (!has_tag(entry, *tag))
            return false;
    VEC_EACH(name, &fleet->names)
        if (strcmp(*name, entry->name) == 0)
            return true;
    return !fleet->names.count && (fleet->ignores_lease || fleet_lease_covers(entry->name));
}

static struct sonde_error *check_known(const struct fleet *fleet, const char *wanted, bool is_tag)
{
    struct nearest nearest = { .wanted = wanted };
    const struct sonde_inventory_entry *entry;
    for (size_t i = 0; (entry = sonde_inventory_entry(fleet->inventory, i)); i++) {
        if (is_tag ? has_tag(entry, wanted) : strcmp(entry->name, wanted) == 0)
            return NULL;
        for (const char *const *tag = entry->tags; is_tag && *tag; tag++)
            nearest_offer(&nearest, *tag);
        if (!is_tag)
            nearest_offer(&nearest, entry->name);
    }
    struct sonde_error *err =
        sonde_error_create(SONDE_NOT_FOUND, "no device in %s has the %s '%s'", sonde_inventory_path(fleet->inventory),
                           is_tag ? "tag" : "name", wanted);
    return nearest_is_close(&nearest) ? sonde_error_hint(err, "did you mean '%s'?", nearest.best)
                                      : sonde_error_hint(err, "'sonde farm list' shows them");
}

struct sonde_error *fleet_select(struct fleet *fleet)
{
    TRY(sonde_inventory_open(NULL, SONDE_INVENTORY_READ, &fleet->inventory));
    VEC_EACH(name, &fleet->names) {
        if (fleet->skips_unknown && !sonde_inventory_find(fleet->inventory, *name))
            log_warning("%s is no longer in %s; going on without it", *name, sonde_inventory_path(fleet->inventory));
        else
            TRY(check_known(fleet, *name, false));
    }
    VEC_EACH(tag, &fleet->tags)
        TRY(check_known(fleet, *tag, true));
    const struct sonde_inventory_entry *entry;
    for (size_t i = 0; (entry = sonde_inventory_entry(fleet->inventory, i)); i++)
        if (is_picked(fleet, entry) && !vec_push(&fleet->members, (struct member){ fleet, entry }))
            return sonde_error_no_memory();
    if (!fleet->members.count && fleet->tags.count)
        return sonde_error_create(SONDE_NOT_FOUND, "no device fits every --tag%s; 'sonde farm list' shows them",
                                  fleet->names.count       ? " and is one of those named"
                                  : getenv(LEASED_DEVICES) ? " and is in this job's lease"
                                                           : "");
    return NULL;
}

// A device takes a socket and a file, and the usual soft limit is 1024.
static void allow_descriptors(size_t devices)
{
    struct rlimit limit;
    rlim_t needed = 4 * (rlim_t)devices + 64;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < needed) {
        limit.rlim_cur = MIN(needed, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

struct sonde_error *fleet_open(struct fleet *fleet)
{
    TRY(fleet_select(fleet));
    if (!fleet->members.count)
        return sonde_error_create(SONDE_NOT_FOUND, "there is no device in %s; add one with 'sonde farm add'",
                                  sonde_inventory_path(fleet->inventory));
    if (!(fleet->base = event_base_create()))
        return sonde_error_errno("create the event loop");
    fleet->timeout = fleet->timeout ? fleet->timeout : DEFAULT_TIMEOUT;
    allow_descriptors(fleet->members.count);
    VEC_EACH(member, &fleet->members) {
        struct sonde_client_options options = {
            .size = sizeof options,
            .device = member->entry->device,
            .certs = member->entry->certs ? member->entry->certs : fleet->certs,
            .compression = fleet->compression,
            .silence_limit = fleet->timeout,
        };
        member->unusable = sonde_client_create(fleet->base, &options, &member->client);
    }
    return NULL;
}

static void forget_result(struct member *member)
{
    message_destroy(TAKE(member->response));
    sonde_error_destroy(TAKE(member->error));
}

void fleet_deinit(struct fleet *fleet)
{
    VEC_EACH(member, &fleet->members) {
        forget_result(member);
        sonde_error_destroy(member->unusable);
        sonde_client_destroy(member->client);
    }
    vec_deinit(&fleet->members);
    event_base_destroy(TAKE(fleet->base));
    sonde_inventory_destroy(TAKE(fleet->inventory));
    vec_deinit(&fleet->names);
    vec_deinit(&fleet->tags);
}

bool member_take_turn(struct member *member)
{
    if (!member->client || sonde_client_info(member->client)->step == SONDE_STEP_DONE)
        return true;
    uint64_t now = clock_boottime();
    if (now - member->fleet->dialled_at < DIAL_PERIOD)
        return false;
    member->fleet->dialled_at = now;
    return true;
}

static void on_response(void *context, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct member *member = context;
    if (!end)
        return;
    member->error = err ? err : message_unpack(member->awaited, bytes_of_public(body), &member->response);
    member->awaited = NULL;
    member->fleet->open_calls--;
}

static struct sonde_error *send_request(struct member *member, const char *method, const ProtobufCMessage *request)
{
    if (member->unusable)
        return sonde_error_copy(member->unusable);
    SCOPED(buf) encoded = { 0 };
    TRY(message_encode(request, &encoded));
    return sonde_client_call(member->client, method, public_bytes(buf_bytes(&encoded)), on_response, member);
}

void member_call(struct member *member, const char *method, const ProtobufCMessage *request,
                 const ProtobufCMessageDescriptor *response_type)
{
    // The request may point into the last response.
    struct sonde_error *err = send_request(member, method, request);
    forget_result(member);
    if ((member->error = err))
        return;
    member->awaited = response_type;
    member->fleet->open_calls++;
}

static void set_flag(evutil_socket_t fd, short what, void *flag)
{
    *(bool *)flag = true;
}

// For that long, or until no call is open. False if something has broken the loop.
static bool run_loop(struct fleet *fleet, uint64_t duration)
{
    bool late = false, broken = false;
    AUTO(event) deadline = evtimer_new(fleet->base, set_flag, &late);
    if (deadline)
        timer_set(deadline, duration);
    while (fleet->open_calls && !late && !broken)
        broken = !deadline || event_base_loop(fleet->base, EVLOOP_ONCE) < 0 || event_base_got_break(fleet->base);
    return !broken;
}

static void fail_open_calls(struct fleet *fleet, bool broken)
{
    VEC_EACH(member, &fleet->members) {
        if (!member->awaited)
            continue;
        sonde_client_cancel(member->client, member);
        on_response(member, (struct sonde_bytes){ 0 }, true,
                    broken ? sonde_error_create(SONDE_CANCELLED, "interrupted")
                           : sonde_error_create(SONDE_DEADLINE_EXCEEDED, "the device has not answered for %s",
                                                units_duration(fleet->timeout).text));
    }
}

void fleet_wait(struct fleet *fleet)
{
    fail_open_calls(fleet, fleet->is_broken || !run_loop(fleet, fleet->timeout));
    fleet->is_broken = false;
}

void member_await_turn(struct member *member)
{
    struct fleet *fleet = member->fleet;
    while (!fleet->is_broken && !member_take_turn(member) && fleet->open_calls)
        fleet->is_broken = !run_loop(fleet, DIAL_PERIOD);
}

void fleet_call(struct fleet *fleet, const char *method, const ProtobufCMessage *request,
                const ProtobufCMessageDescriptor *response_type)
{
    VEC_EACH(member, &fleet->members) {
        member_await_turn(member);
        member_call(member, method, request, response_type);
    }
    fleet_wait(fleet);
}

const char *failure_word(const struct sonde_error *err)
{
    if (err->code == SONDE_CANCELLED)
        return "interrupted";
    return err->code == SONDE_UNAVAILABLE || err->code == SONDE_DEADLINE_EXCEEDED ? "unreachable" : "refused";
}

void member_print_tags(const struct member *member, struct sheet *sheet)
{
    SCOPED(buf) text = { 0 };
    for (const char *const *tag = member->entry->tags; *tag; tag++)
        buf_printf(&text, "%s%s", text.size ? "," : "", *tag);
    sheet_string(sheet, buf_string(&text));
}

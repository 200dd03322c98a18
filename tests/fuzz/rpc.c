// Calls in any order, into a whole server that has three polled plugins, an empty fixture tree and no right to launch.
//
// The input is a protobuf message. Each field is a request, and its number gives the method and the client's manner.
#include <stdio.h>

#include "common/log.h"
#include "common/loop.h"
#include "common/procfs.h"
#include "proto/pb.h"
#include "proto/service.pb-c.h"
#include "server/rpc/call.h"
#include "server/server.h"
#include "tests/fuzz/mutate.h"

enum {
    METHOD = 31, // Its place in the service, from 1.
    HURRIES = 32,
    CANCELS = 64,
    STALLS = 128, // It reads nothing until its next call.
    STRANGER = 256,
    MOST_CALLS = 24,
};

static struct client_call {
    struct call call;
    const ProtobufCMethodDescriptor *method;
    bool is_open;
} calls[MOST_CALLS + 1];

static bool is_stalled;

static const ProtobufCMethodDescriptor *method_of(uint32_t number)
{
    const ProtobufCServiceDescriptor *service = &pb__iprofiler_service__descriptor;
    return &service->methods[((number & METHOD) - 1) % service->n_methods];
}

static void receive(struct call *call, struct bytes body, bool end, const struct sonde_error *err)
{
    struct client_call *own = CONTAINER_OF(call, struct client_call, call);
    AUTO_PB(ProtobufCMessage) response = NULL;
    REQUIRE(own->is_open && (!err || (end && err->code != SONDE_OK && *err->message)));
    REQUIRE(fuzz_accepts(message_unpack(own->method->output, body, &response)));
    own->is_open = !end;
}

static bool has_room(const struct call *call)
{
    return !is_stalled;
}

static void cancel(struct client_call *own)
{
    if (!own->is_open)
        return;
    own->is_open = false;
    own->call.cancelled(own->call.keeper);
}

static void stall(bool stalls)
{
    bool resumes = is_stalled && !stalls;
    is_stalled = stalls;
    for (size_t i = 0; resumes && i < COUNT_OF(calls); i++)
        if (calls[i].is_open && calls[i].call.room)
            calls[i].call.room(calls[i].call.keeper);
}

static void make_call(struct server *server, struct client_call *own, const ProtobufCMethodDescriptor *method,
                      uint32_t manner, struct bytes request)
{
    static const struct door door = { receive, has_room };
    static const struct grant admin = { "admin", .role = ROLE_ADMIN, .system = true, .any_user = true };
    static const struct grant stranger = { "stranger", .role = ROLE_OPERATOR, .guest = true };
    *own = (struct client_call){ { &door, server, manner & STRANGER ? &stranger : &admin }, method, true };
    stall(manner & STALLS);
    call_dispatch(&own->call, bytes_of_string(method->name), request);
    if (manner & CANCELS)
        cancel(own);
    if (manner & HURRIES)
        return;
    event_base_loop(server->base, EVLOOP_NONBLOCK);
    // A snapshot takes as long as its session says.
    while (own->is_open && !call_is_stream(method->name) && strcmp(method->name, "SaveSnapshot") != 0)
        event_base_loop(server->base, EVLOOP_ONCE);
}

// The others would trace the real kernel.
static void keep_harmless_plugins(struct registry *registry)
{
    for (size_t i = registry->entries.count; i-- > 0;)
        if (!strstr("cpu-plugin memory-plugin process-plugin", registry->entries.items[i].plugin.name))
            vec_remove(&registry->entries, i);
}

// That of a cancelled probe ends by itself, and what it holds until then would count as a leak.
static bool has_plugin_thread(void)
{
    SCOPED(pid_vec) tids = { 0 };
    AUTO_FD folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    REQUIRE(proc_list_ids(folder, ".", &tids));
    VEC_EACH(tid, &tids) {
        char path[32];
        struct proc_stat stat;
        snprintf(path, sizeof path, "%d/stat", *tid);
        if (proc_stat_read(folder, path, &stat) && strstr(stat.comm, "-plugin"))
            return true;
    }
    return false;
}

static void run(struct bytes input)
{
    AUTO_FREE char *state = NULL;
    AUTO_FREE char *socket = NULL;
    REQUIRE(asprintf(&state, "%s/state", fuzz_folder()) > 0 && asprintf(&socket, "%s/socket", fuzz_folder()) > 0);
    fuzz_remove(state);
    fuzz_write("proc/stat", bytes_of_string("cpu  1 0 1 9 0 0 0 0 0 0\ncpu0 1 0 1 9 0 0 0 0 0 0\n"));
    fuzz_write("proc/meminfo", bytes_of_string("MemTotal: 9 kB\n"));
    log_init("sonded", LOG_LEVEL_ERROR);
    char *flags[] = { "sonded", "--state", state, "--socket", socket, "--fixture-root", (char *)fuzz_folder(), NULL };
    SCOPED(settings) settings = { 0 };
    optind = 0;
    REQUIRE(fuzz_accepts(settings_load(COUNT_OF(flags) - 1, flags, &settings)));
    settings.max_buffer_memory = 64 * MIB;
    settings.max_sessions = 8;
    AUTO(server) server = NULL;
    REQUIRE(fuzz_accepts(server_create(&settings, &server)));
    keep_harmless_plugins(&server->registry);

    size_t count = 0;
    struct pb_reader reader = pb_read(input);
    for (struct pb_field field; count < MOST_CALLS && pb_next(&reader, &field); count++)
        make_call(server, &calls[count], method_of(field.number), field.number, field.bytes);
    while (count)
        cancel(&calls[--count]);
    make_call(server, &calls[MOST_CALLS],
              protobuf_c_service_descriptor_get_method_by_name(&pb__iprofiler_service__descriptor, "DestroySession"), 0,
              bytes_of_string("\x18\x01")); // destroy_all
    while (!LIST_EMPTY(&server->sessions.all))
        event_base_loop(server->base, EVLOOP_ONCE);
    REQUIRE(!server->sessions.pool.used);
    while (has_plugin_thread())
        usleep(100);
}

// Changes a request by its schema, its manner, or adds a call about the first session.
static bool mutate(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out)
{
    struct pb_reader reader = pb_read(input);
    for (struct pb_field field; pb_next(&reader, &field);) {
        int how = rand_r(&seed) % 24;
        if (how == 0)
            pb_put_string(out, 1 + (uint32_t)rand_r(&seed) % (2 * STRANGER - 1), "\x10\x01");
        if (how == 1)
            field.number ^= HURRIES << rand_r(&seed) % 4;
        if (how == 2 || !field.number)
            continue;
        size_t begin = pb_begin(out, field.number);
        if (how >= 20)
            mutate_protobuf(method_of(field.number)->input, field.bytes, (unsigned)rand_r(&seed), scramble, out);
        else
            buf_append(out, field.bytes.data, field.bytes.size);
        pb_end(out, begin);
    }
    return true;
}

const struct fuzz_target rpc_target = { "rpc", run, mutate };

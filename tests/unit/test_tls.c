// Both ends of the TLS link, joined in memory.
#include <dlfcn.h>
#include <ftw.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>

#include "certs/authority.h"
#include "common/mbedtls_compat.h"
#include "common/thread.h"
#include "proto/tls.h"
#include "tests/unit/unit.h"

static char folder[] = "/tmp/sonde-tls-XXXXXX";

struct end {
    struct tls_context *context;
    struct evbuffer *out;
    struct tls *tls;
    struct buf received;
};

static void end_deinit(struct end *end)
{
    tls_destroy(end->tls);
    tls_context_destroy(end->context);
    if (end->out)
        evbuffer_free(end->out);
    buf_deinit(&end->received);
}

static const char *path_of(const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    return path;
}

static struct sonde_error *end_init(struct end *end, bool is_device)
{
    char dir[PATH_MAX];
    struct tls_options options = { is_device, path_of(is_device ? "board" : "alice", dir), CERTS_CA_FILE,
                                   CERTS_IDENTITY_FILE, CERTS_KEY_FILE };
    TRY(tls_context_create(&options, &end->context));
    return (end->out = evbuffer_new()) ? NULL : sonde_error_no_memory();
}

// Gives `to` what `from` has sent, in pieces of that size.
static struct sonde_error *pass(struct end *from, struct end *to, size_t piece)
{
    uint8_t data[4096];
    for (int size; (size = evbuffer_remove(from->out, data, MIN(piece, sizeof data))) > 0;)
        TRY(tls_receive(to->tls, (struct bytes){ data, (size_t)size }, &to->received));
    return NULL;
}

static struct sonde_error *begin_handshake(struct end *client, struct end *device, size_t piece)
{
    tls_destroy(TAKE(client->tls));
    tls_destroy(TAKE(device->tls));
    evbuffer_drain(device->out, evbuffer_get_length(device->out));
    TRY(tls_create(client->context, "board", client->out, &client->tls));
    TRY(tls_create(device->context, NULL, device->out, &device->tls));
    TRY(tls_receive(client->tls, (struct bytes){ 0 }, &client->received));
    return pass(client, device, piece);
}

static struct sonde_error *handshake(struct end *client, struct end *device, size_t piece)
{
    TRY(begin_handshake(client, device, piece));
    while (evbuffer_get_length(device->out)) {
        TRY(pass(device, client, piece));
        TRY(pass(client, device, piece));
    }
    bool done = tls_is_established(client->tls) && tls_is_established(device->tls);
    return done ? NULL : sonde_error_create(SONDE_INTERNAL, "the handshake is stuck");
}

static void bytes_may_arrive_in_pieces_of_any_size(void **state)
{
    static uint8_t message[40000]; // More than two records.
    for (size_t i = 0; i < sizeof message; i++)
        message[i] = (uint8_t)(i * 7 + i / 256);
    for (size_t piece = 1; piece <= 4096; piece *= 64) {
        SCOPED(end) client = { 0 };
        SCOPED(end) device = { 0 };
        assert_ok(end_init(&client, false));
        assert_ok(end_init(&device, true));
        assert_ok(handshake(&client, &device, piece));
        assert_string_equal(tls_peer(device.tls)->name, "alice");
        assert_ok(tls_send(device.tls, (struct bytes){ message, sizeof message }));
        tls_send_goodbye(device.tls);
        assert_ok(pass(&device, &client, piece));
        assert_int_equal(client.received.size, sizeof message);
        assert_memory_equal(client.received.data, message, sizeof message);
    }
}

static atomic_bool met_in_psa;

#if MBEDTLS_VERSION_MAJOR >= 3 && !defined(MBEDTLS_THREADING_C)
// Two threads in the key store damage it only now and then, so this stands in front of it and looks for them.
__attribute__((visibility("default"))) psa_status_t psa_destroy_key(mbedtls_svc_key_id_t key)
{
    static atomic_int inside;
    __typeof__(psa_destroy_key) *next = dlsym(RTLD_NEXT, "psa_destroy_key");
    if (inside++)
        met_in_psa = true;
    usleep(2000);
    psa_status_t status = next(key);
    inside--;
    return status;
}
#endif

static struct sonde_error *shake_hands_repeatedly(void)
{
    SCOPED(end) client = { 0 };
    SCOPED(end) device = { 0 };
    TRY(end_init(&client, false));
    TRY(end_init(&device, true));
    for (int round = 0; round < 4; round++) {
        TRY(begin_handshake(&client, &device, SIZE_MAX)); // Given up, while it holds keys.
        TRY(handshake(&client, &device, SIZE_MAX));
    }
    return NULL;
}

static void *run_thread(void *unused)
{
    return shake_hands_repeatedly();
}

static void threads_with_their_own_contexts_are_independent(void **state)
{
    pthread_t threads[6];
    void *errors[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_ok(thread_start("handshakes", run_thread, NULL, &threads[i]));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], &errors[i]);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_ok(errors[i]);
    assert_false(met_in_psa);
}

static int issue_certificates(void **state)
{
    char authority[PATH_MAX], out[PATH_MAX];
    assert_non_null(mkdtemp(folder));
    assert_ok(authority_create(path_of("ca", authority)));
    struct subject subject;
    assert_ok(subject_init(&subject, SUBJECT_DEVICE, "board", ROLE_VIEWER));
    assert_ok(authority_issue(authority, &subject, path_of("board", out)));
    assert_ok(subject_init(&subject, SUBJECT_CLIENT, "alice", ROLE_OPERATOR));
    assert_ok(authority_issue(authority, &subject, path_of("alice", out)));
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
    return remove(path);
}

static int remove_certificates(void **state)
{
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_may_arrive_in_pieces_of_any_size),
        cmocka_unit_test(threads_with_their_own_contexts_are_independent),
    };
    return cmocka_run_group_tests(tests, issue_certificates, remove_certificates);
}

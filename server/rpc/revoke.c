// RevokeClients. The list is kept in the state folder, because the certs folder is often read-only to the server.
#include "server/rpc/errand.h"
#include "server/state_file.h"

// So that the file stays one that can be read back.
enum {
    MAX_SERIALS = 50000
};

static struct sonde_error *add_serials(const Pb__RevokeClientsRequest *request, struct revocations *list)
{
    for (size_t i = 0; i < request->n_serials; i++) {
        struct serial *serial = vec_add(list);
        if (!serial)
            return sonde_error_no_memory();
        if (!serial_parse(request->serials[i], strlen(request->serials[i]), serial))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%.80s' is not a serial number in hex",
                                      request->serials[i]);
    }
    revocations_sort(list);
    if (list->count > MAX_SERIALS)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "a device keeps at most %d revocations; enroll it with a new authority", MAX_SERIALS);
    return NULL;
}

static struct sonde_error *work_on_list(struct errand *errand)
{
    SCOPED(state_lock) lock = STATE_LOCK_INIT;
    SCOPED(revocations) list = { 0 };
    TRY(state_lock_take(&lock, errand->server->state_dir));
    TRY(revocations_load(lock.dir, &list));
    size_t known = list.count;
    TRY(add_serials((void *)errand->request, &list));
    if (list.count > known) {
        SCOPED(buf) text = { 0 };
        buf_append_string(&text, "# The revoked client certificates that admins have sent. sonded writes this file.\n");
        VEC_EACH(serial, &list)
            buf_printf(&text, "%s\n", serial->hex);
        TRY(state_file_replace(&lock, CERTS_REVOKED_FILE, &text));
    }
    Pb__RevokeClientsResponse response = PB__REVOKE_CLIENTS_RESPONSE__INIT;
    response.added = (uint32_t)(list.count - known);
    return message_encode(&response.base, &errand->response);
}

// Behind the answer, which an admin who revokes their own certificate would otherwise never get.
static void enforce(struct errand *errand)
{
    if (errand->server->trust)
        trust_reload(errand->server->trust);
}

struct sonde_error *revoke_clients(struct call *call, const void *request)
{
    return errand_begin(call, request, work_on_list, enforce);
}

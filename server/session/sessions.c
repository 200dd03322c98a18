#include "server/session/sessions.h"

#include "common/units.h"

struct sonde_error *sessions_find(const struct sessions *sessions, const struct grant *caller, uint32_t id,
                                  struct session **ret)
{
    struct session *session;
    LIST_FOREACH(session, &sessions->all, link) {
        if (session->id != id || session->doomed)
            continue;
        if (!grant_controls(caller, session->grant.name))
            return sonde_error_create(SONDE_PERMISSION_DENIED,
                                      "session %u is another client's; only its owner and admins control it", id);
        *ret = session;
        return NULL;
    }
    return sonde_error_create(SONDE_NOT_FOUND, "there is no session %u%s", id,
                              id && id <= sessions->last_id ? " any more: it was destroyed, or its keep-alive ran out"
                                                            : "; use the id from CreateSession");
}

struct session *sessions_find_by_token(const struct sessions *sessions, const struct grant *caller, uint64_t token)
{
    struct session *session;
    LIST_FOREACH(session, &sessions->all, link)
        if (token && session->request->token == token && !session->doomed &&
            strcmp(session->grant.name, caller->name) == 0)
            return session;
    return NULL;
}

struct usage {
    uint64_t sessions, bytes;
};

static struct sonde_error *check_usage(struct usage used, struct usage limit, uint64_t wanted, const char *whose)
{
    if (used.sessions >= limit.sessions)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "%s limit of %s sessions is reached; destroy one, or raise `limits { sessions }` in "
                                  "the server's config",
                                  whose, units_count(limit.sessions).text);
    if (used.bytes + wanted > limit.bytes)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "the session's buffers need %s, and %s limit of %s has %s left; ask for fewer "
                                  "`pages`, or raise `limits { buffer_memory }` in the server's config",
                                  units_size(wanted).text, whose, units_size(limit.bytes).text,
                                  units_size(limit.bytes - MIN(used.bytes, limit.bytes)).text);
    return NULL;
}

static uint64_t bytes_of_session(const struct session *session)
{
    uint64_t bytes = session->buffer_bytes;
    VEC_EACH(slot, &session->slots)
        bytes += outbox_definition_bytes(slot->outbox);
    return bytes;
}

struct sonde_error *sessions_check_room(const struct sessions *sessions, const struct grant *caller,
                                        uint64_t buffer_bytes)
{
    struct usage all = { .bytes = sessions->pool.used }, own = { 0 };
    const struct session *session;
    LIST_FOREACH(session, &sessions->all, link) {
        all.sessions++;
        if (strcmp(session->grant.name, caller->name) == 0)
            own = (struct usage){ own.sessions + 1, own.bytes + bytes_of_session(session) };
    }
    struct usage limit = { sessions->settings->max_sessions, sessions->settings->max_buffer_memory };
    struct usage share = { grant_share(caller, limit.sessions), grant_share(caller, limit.bytes) };
    TRY(check_usage(all, limit, buffer_bytes, "the device's"));
    return check_usage(own, share, buffer_bytes, "this user's");
}

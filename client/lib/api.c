#include "client/lib/api.h"

const char *sonde_version(void)
{
    return SONDE_VERSION;
}

void sonde_bytes_deinit(struct sonde_bytes *bytes)
{
    free((void *)bytes->data);
    *bytes = (struct sonde_bytes){ 0 };
}

struct sonde_error *api_read(void *ours, size_t size, const void *given)
{
    memset(ours, 0, size);
    if (!given)
        return NULL;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size > 4 * KIB)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a struct for libsonde needs its `size` set to its sizeof");
    for (size_t i = size; i < given_size; i++)
        if (((const uint8_t *)given)[i])
            return sonde_error_create(SONDE_UNIMPLEMENTED,
                                      "this program uses an option that libsonde " SONDE_VERSION " lacks; upgrade it");
    memcpy(ours, given, MIN(size, given_size));
    return NULL;
}

struct sonde_error *api_give_bytes(struct buf *buf, struct sonde_bytes *ret)
{
    if (buf->failed)
        return sonde_error_no_memory();
    *ret = (struct sonde_bytes){ buf->data, buf->size };
    *buf = (struct buf){ 0 };
    return NULL;
}

struct sonde_error *api_give_text(struct buf *buf, char **ret)
{
    buf_append_byte(buf, '\0');
    struct sonde_bytes text = { 0 };
    TRY(api_give_bytes(buf, &text));
    *ret = (char *)text.data;
    return NULL;
}

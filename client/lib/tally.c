#include "client/lib/tally.h"

#include "common/text.h"
#include "proto/message.h"

void sonde_tally_deinit(struct sonde_tally *tally)
{
    VEC_EACH(source, &tally->sources)
        free(source->cursor.source);
    vec_deinit(&tally->sources);
}

static struct sonde_error *find(struct sonde_tally *tally, struct bytes name, struct sonde_source_tally **ret)
{
    VEC_EACH(source, &tally->sources) {
        if (bytes_equal_string(name, source->cursor.source)) {
            *ret = source;
            return NULL;
        }
    }
    if (!name.size || tally->sources.count == SONDE_MAX_SOURCES)
        return sonde_error_create(SONDE_DATA_LOSS, "the device sends records of nameless or countless sources");
    struct sonde_source_tally added = { .cursor = PB__SOURCE_CURSOR__INIT };
    added.cursor.source = strndup((const char *)name.data, name.size);
    if (!added.cursor.source || !vec_push(&tally->sources, added)) {
        free(added.cursor.source);
        return sonde_error_no_memory();
    }
    *ret = &tally->sources.items[tally->sources.count - 1];
    (*ret)->is_plugin = strncmp(added.cursor.source, RECORD_RESERVED_PREFIX, strlen(RECORD_RESERVED_PREFIX)) != 0;
    return NULL;
}

struct sonde_error *sonde_tally_add(struct sonde_tally *tally, const struct record *record,
                                    const struct sonde_source_tally **ret)
{
    struct sonde_source_tally *source = NULL;
    if (bytes_equal_string(record->name, RECORD_STATUS)) {
        AUTO_PB(Pb__SourceStatus) status = NULL;
        TRY(message_unpack(&pb__source_status__descriptor, record->payload, &status));
        TRY(find(tally, bytes_of_string(status->source), &source));
        source->produced = MAX(source->produced, status->produced);
        source->lost_at_source = MAX(source->lost_at_source, status->lost_at_source);
    } else if (record->sequence || record->definition) {
        TRY(find(tally, record->name, &source));
        source->cursor.sequence = MAX(source->cursor.sequence, record->sequence);
        source->cursor.definition = MAX(source->cursor.definition, record->definition);
        source->delivered += record->event_count;
        source->produced = MAX(source->delivered, MAX(source->produced, record->event_total));
    }
    *ret = source;
    return NULL;
}

uint64_t sonde_tally_delivered(const struct sonde_tally *tally)
{
    uint64_t sum = 0;
    VEC_EACH(source, &tally->sources)
        sum += source->is_plugin ? source->delivered : 0;
    return sum;
}

uint64_t sonde_tally_lost(const struct sonde_tally *tally)
{
    uint64_t sum = 0;
    VEC_EACH(source, &tally->sources)
        sum += source->is_plugin ? source->produced - source->delivered : 0;
    return sum;
}

size_t sonde_tally_cursors(struct sonde_tally *tally, Pb__SourceCursor *cursors[SONDE_MAX_SOURCES])
{
    for (size_t i = 0; i < tally->sources.count; i++)
        cursors[i] = &tally->sources.items[i].cursor;
    return tally->sources.count;
}

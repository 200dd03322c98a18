#include "client/lib/tally.h"

#include "common/text.h"
#include "proto/message.h"

void tally_deinit(struct tally *tally)
{
    VEC_EACH(source, &tally->sources)
        free(source->cursor.source);
    vec_deinit(&tally->sources);
}

static struct sonde_error *find(struct tally *tally, struct bytes name, struct source_tally **ret)
{
    VEC_EACH(source, &tally->sources) {
        if (bytes_equal_string(name, source->cursor.source)) {
            *ret = source;
            return NULL;
        }
    }
    if (!name.size || tally->sources.count == MAX_SOURCES)
        return sonde_error_create(SONDE_DATA_LOSS, "the device sends records of nameless or countless sources");
    struct source_tally added = { .cursor = PB__SOURCE_CURSOR__INIT };
    added.cursor.source = strndup((const char *)name.data, name.size);
    if (!added.cursor.source || !vec_push(&tally->sources, added)) {
        free(added.cursor.source);
        return sonde_error_no_memory();
    }
    *ret = &tally->sources.items[tally->sources.count - 1];
    (*ret)->counts.name = added.cursor.source;
    (*ret)->counts.is_plugin =
        strncmp(added.cursor.source, RECORD_RESERVED_PREFIX, strlen(RECORD_RESERVED_PREFIX)) != 0;
    return NULL;
}

struct sonde_error *tally_add(struct tally *tally, const struct record *record, const struct sonde_source **ret)
{
    struct source_tally *source = NULL;
    if (bytes_equal_string(record->name, RECORD_STATUS)) {
        AUTO_PB(Pb__SourceStatus) status = NULL;
        TRY(message_unpack(&pb__source_status__descriptor, record->payload, &status));
        TRY(find(tally, bytes_of_string(status->source), &source));
        source->counts.produced = MAX(source->counts.produced, status->produced);
        source->counts.ended |= status->ended;
        source->counts.lost_at_source = MAX(source->counts.lost_at_source, status->lost_at_source);
    } else if (record->sequence || record->definition) {
        TRY(find(tally, record->name, &source));
        source->cursor.sequence = MAX(source->cursor.sequence, record->sequence);
        source->cursor.definition = MAX(source->cursor.definition, record->definition);
        source->counts.delivered += record->event_count;
        source->counts.produced = MAX(source->counts.delivered, MAX(source->counts.produced, record->event_total));
    }
    *ret = source ? &source->counts : NULL;
    return NULL;
}

uint64_t tally_delivered(const struct tally *tally)
{
    uint64_t sum = 0;
    VEC_EACH(source, &tally->sources)
        sum += source->counts.is_plugin ? source->counts.delivered : 0;
    return sum;
}

uint64_t tally_lost(const struct tally *tally)
{
    uint64_t sum = 0;
    VEC_EACH(source, &tally->sources)
        sum += source->counts.is_plugin ? source->counts.produced - source->counts.delivered : 0;
    return sum;
}

size_t tally_cursors(struct tally *tally, Pb__SourceCursor *cursors[MAX_SOURCES])
{
    for (size_t i = 0; i < tally->sources.count; i++)
        cursors[i] = &tally->sources.items[i].cursor;
    return tally->sources.count;
}

// The outbox against a model: random writes, reads, releases and resumes, with every record checked as it comes out.
#include "common/vec.h"
#include "proto/record.h"
#include "server/buffer/generation.h"
#include "server/buffer/outbox.h"
#include "tests/unit/unit.h"

enum {
    STEPS = 40000,
    CAPACITY = 20011, // A prime, so that records straddle the end at every offset.
    LARGEST = 40000,
};

// What was written, by its number from 1.
struct written {
    uint32_t size, generation, events;
    uint64_t total, definition; // Of an event: the running count, and a definition that it needs.
};

struct model {
    struct bell bell;
    struct outbox *outbox;
    unsigned seed;
    VEC(struct written) events, definitions;
    uint32_t generation;
    uint64_t last_definition; // In this generation; 0 for none.
    uint64_t produced;

    struct outbox_reader reader;
    struct buf seen_definitions; // A byte for each.
    uint64_t sequence, definition, delivered;
};

struct batch {
    size_t wanted;
    struct buf bytes;
    VEC(size_t) ends;
};

static uint8_t ramp[LARGEST + 256];

static struct bytes payload_of(uint64_t number, size_t size)
{
    return (struct bytes){ ramp + number % 256, size };
}

static uint32_t below(struct model *model, uint32_t limit)
{
    return (uint32_t)rand_r(&model->seed) % limit;
}

static void define(struct model *model)
{
    if (outbox_renew(model->outbox))
        model->generation++;
    struct written definition = { .size = below(model, LARGEST), .generation = model->generation };
    assert_true(vec_push(&model->definitions, definition));
    buf_append_byte(&model->seen_definitions, false);
    model->last_definition = model->definitions.count;
    assert_true(outbox_define(model->outbox, payload_of(model->last_definition, definition.size)));
}

static void emit(struct model *model)
{
    struct written event = {
        .size = below(model, 100) ? below(model, 600) : CAPACITY,
        .generation = model->generation,
        .events = below(model, 4),
        .definition = model->last_definition,
    };
    event.total = model->produced += event.events;
    assert_true(vec_push(&model->events, event));
    bool fits = outbox_emit(model->outbox, payload_of(model->events.count, event.size), event.events, false);
    assert_int_equal(fits, event.size < CAPACITY);
}

static uint8_t *make_place(void *context, size_t size)
{
    struct batch *batch = context;
    uint8_t *place = batch->ends.count < batch->wanted ? buf_reserve(&batch->bytes, size) : NULL;
    if (place)
        assert_true(vec_push(&batch->ends, batch->bytes.size += size));
    return place;
}

static void check_record(struct model *model, struct bytes encoded)
{
    struct record record;
    assert_true(record_decode(encoded, &record));
    uint64_t number = record.sequence + record.definition;
    uint64_t *last = record.sequence ? &model->sequence : &model->definition;
    assert_true(number > *last);
    *last = number;
    const struct written *written = &(record.sequence ? model->events.items : model->definitions.items)[number - 1];
    assert_int_equal(record.generation, written->generation);
    assert_int_equal(record.event_count, written->events);
    assert_int_equal(record.event_total, written->total);
    assert_int_equal(record.payload.size, written->size);
    assert_true(!written->size || memcmp(record.payload.data, payload_of(number, 0).data, written->size) == 0);
    if (record.definition)
        model->seen_definitions.data[number - 1] = true;
    if (written->definition)
        assert_true(model->seen_definitions.data[written->definition - 1]);
    model->delivered += record.event_count;
}

static void read_some(struct model *model, size_t wanted)
{
    struct batch batch = { .wanted = wanted };
    struct outbox_status status;
    if (outbox_read(model->outbox, &model->reader, make_place, &batch, &status))
        assert_int_equal(status.produced, model->produced);
    for (size_t i = 0, start = 0; i < batch.ends.count; start = batch.ends.items[i++])
        check_record(model, (struct bytes){ batch.bytes.data + start, batch.ends.items[i] - start });
    buf_deinit(&batch.bytes);
    vec_deinit(&batch.ends);
}

static void resume(struct model *model)
{
    assert_true(outbox_has_reached(model->outbox, model->sequence, model->definition));
    model->reader = (struct outbox_reader){ .sequence = model->sequence, .definition = model->definition };
}

static void step(struct model *model, bool reader_is_away)
{
    uint32_t choice = below(model, reader_is_away ? 60 : 100);
    if (choice < 45) {
        emit(model);
    } else if (choice < 58) {
        define(model);
    } else if (choice < 60) {
        outbox_count_loss(model->outbox, 3);
        model->produced += 3;
    } else if (choice < 85) {
        read_some(model, below(model, 10));
    } else if (choice < 95) {
        outbox_release(model->outbox, model->sequence - MIN(model->sequence, below(model, 3)));
    } else {
        resume(model);
    }
}

static void model_init(struct model *model, bool keep_oldest)
{
    for (size_t i = 0; i < sizeof ramp; i++)
        ramp[i] = (uint8_t)i;
    *model = (struct model){ .seed = 1 };
    assert_ok(bell_init(&model->bell));
    assert_ok(outbox_create(&(struct outbox_options){ "source", CAPACITY, keep_oldest, &model->bell }, &model->outbox));
}

static void model_deinit(struct model *model)
{
    outbox_destroy(model->outbox);
    bell_deinit(&model->bell);
    vec_deinit(&model->events);
    vec_deinit(&model->definitions);
    buf_deinit(&model->seen_definitions);
}

static void whatever_survives_is_intact_in_order_and_defined(void **state)
{
    for (int keep_oldest = 0; keep_oldest < 2; keep_oldest++) {
        SCOPED(model) model = { 0 };
        model_init(&model, keep_oldest);
        for (int i = 0; i < STEPS; i++)
            step(&model, i / 500 % 4 == 3);
        assert_true(model.generation > 100);
        assert_in_range(model.delivered, model.produced / 4, model.produced - 1);
    }
}

static void a_reader_that_keeps_up_misses_only_what_can_never_fit(void **state)
{
    for (int keep_oldest = 0; keep_oldest < 2; keep_oldest++) {
        SCOPED(model) model = { 0 };
        model_init(&model, keep_oldest);
        for (int i = 0; i < STEPS / 10; i++) {
            define(&model);
            emit(&model);
            resume(&model);
            read_some(&model, SIZE_MAX);
            outbox_release(model.outbox, model.sequence - MIN(model.sequence, 3));
        }
        uint64_t too_large = 0;
        VEC_EACH(event, &model.events)
            too_large += event->size == CAPACITY ? event->events : 0;
        assert_int_equal(model.delivered, model.produced - too_large);
    }
}

static void flatten_keeps_its_first_record_through_many_generations(void **state)
{
    SCOPED(model) model = { 0 };
    model_init(&model, true);
    while (model.generation < 10) {
        define(&model);
        emit(&model);
    }
    read_some(&model, 2);
    assert_int_equal(model.sequence, 1);
    read_some(&model, SIZE_MAX);
}

static void a_generation_is_stale_once_most_of_it_has_come_late(void **state)
{
    SCOPED(generation) generation = { .first = 1 };
    struct bytes head = payload_of(0, 10), payload = payload_of(0, 90);
    for (uint64_t second = 0; second < 240; second++) {
        assert_true(generation_add(&generation, head, payload, (1000 + second) * NS_PER_S));
        assert_false(generation_is_stale(&generation));
    }
    assert_true(generation_add(&generation, head, payload, 1240 * NS_PER_S));
    assert_true(generation_is_stale(&generation));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whatever_survives_is_intact_in_order_and_defined),
        cmocka_unit_test(a_reader_that_keeps_up_misses_only_what_can_never_fit),
        cmocka_unit_test(flatten_keeps_its_first_record_through_many_generations),
        cmocka_unit_test(a_generation_is_stale_once_most_of_it_has_come_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

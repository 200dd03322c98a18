#include "plugins/ftrace/drain.h"

void drain_deinit(struct drain *drain)
{
    vec_deinit(&drain->heap);
    kernel_ring_deinit(&drain->top);
    spool_deinit(&drain->spool);
    kernel_ring_deinit(&drain->own);
    output_deinit(&drain->output);
    focus_deinit(&drain->focus);
    threads_deinit(&drain->threads);
    plans_deinit(&drain->plans);
}

static struct sonde_error *report_loss(struct drain *drain, struct lane *lane)
{
    const struct sonde_host *host = drain->output.host;
    if (lane->damaged_pages && !drain->told_of_damage) {
        host->note(host, "the kernel gave a damaged page for CPU %u; such pages are counted as lost", lane->cpu);
        drain->told_of_damage = true;
    }
    uint64_t lost = lane->lost;
    lane->lost = 0;
    return lost ? output_gap(&drain->output, lane->cpu, lost) : NULL;
}

static struct sonde_error *take_event(struct drain *drain, struct lane *lane)
{
    struct event event = { plans_find(&drain->plans, lane->page.event), lane->page.event, lane->time };
    lane->has_event = false;
    if (lane->ring == &drain->top && (!event.plan || event.plan->role != ROLE_MARKER))
        return NULL;
    lane->lost += !event.plan;
    if (UNLIKELY(lane->lost))
        TRY(report_loss(drain, lane));
    if (!event.plan)
        return NULL;
    struct thread *thread = threads_follow(&drain->threads, &drain->plans, event.plan, event.bytes);
    if (!thread)
        return sonde_error_no_memory();
    if (!focus_follow(&drain->focus, event.plan, event.bytes, thread) || !event.plan->wanted ||
        lane->time < drain->start)
        return NULL;
    thread->reported = true;
    event.thread = thread;
    return output_add(&drain->output, lane->cpu, &event);
}

static void sift_down(struct lane **heap, size_t count, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1]->time < heap[child]->time;
        if (heap[at]->time <= heap[child]->time)
            break;
        struct lane *parent = heap[at];
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

static bool is_due(struct lane *lane, uint64_t horizon)
{
    return lane_fill(lane) && lane->time <= horizon;
}

static bool gather(struct drain *drain, struct kernel_ring *ring, uint64_t horizon)
{
    kernel_ring_follow_clock(ring);
    VEC_EACH(lane, &ring->lanes)
        if (is_due(lane, horizon) && !vec_push(&drain->heap, lane))
            return false;
    return true;
}

struct sonde_error *drain_until(struct drain *drain, uint64_t horizon)
{
    if (drain->top.lanes.count)
        TRY(spool_pull(&drain->spool, &drain->top));
    focus_update(&drain->focus, drain->output.host);
    drain->heap.count = 0;
    if (!gather(drain, &drain->own, horizon) || !gather(drain, &drain->top, horizon))
        return sonde_error_no_memory();
    struct lane **heap = drain->heap.items;
    size_t count = drain->heap.count;
    for (size_t i = count / 2; i--;)
        sift_down(heap, count, i);
    while (count) {
        TRY(take_event(drain, heap[0]));
        if (!is_due(heap[0], horizon))
            heap[0] = heap[--count];
        sift_down(heap, count, 0);
    }
    return NULL;
}

static struct sonde_error *settle_loss(struct drain *drain, struct kernel_ring *ring)
{
    VEC_EACH(lane, &ring->lanes) {
        lane_count_overruns(lane);
        TRY(report_loss(drain, lane));
    }
    return NULL;
}

struct sonde_error *drain_finish(struct drain *drain, uint64_t horizon)
{
    TRY(drain_until(drain, horizon));
    TRY(settle_loss(drain, &drain->own));
    TRY(settle_loss(drain, &drain->top));
    return output_end(&drain->output, &drain->own, &drain->threads);
}

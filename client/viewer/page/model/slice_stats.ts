// Timings by name, as in `sonde report slices`: a slice counts, whole, if it starts in the range.
import { Span } from "../state";
import { firstAfter } from "./lane";
import { Trace, TrackKind } from "./trace";

// NaN where there is nothing to tell it from.
export interface SliceStats {
    name: string;
    count: number;
    total: number;
    self: number;
    min: number;
    mean: number;
    p50: number;
    p99: number;
    max: number;
    period: number;
}

interface Occurrences {
    count: number;
    lengths: number[]; // Of those that have ended.
    self: number;
    first: number;
    last: number;
}

function summarise(name: string, { count, lengths, self, first, last }: Occurrences): SliceStats {
    const sorted = Float64Array.from(lengths).sort();
    const total = sorted.length ? sorted.reduce((sum, length) => sum + length, 0) : NaN;
    const percentile = (rank: number): number =>
        sorted[Math.max(Math.ceil((rank * sorted.length) / 100), 1) - 1] ?? NaN;
    return {
        name,
        count,
        total,
        self: sorted.length ? self : NaN,
        min: percentile(0),
        mean: Math.floor(total / sorted.length),
        p50: percentile(50),
        p99: percentile(99),
        max: percentile(100),
        period: count > 1 ? Math.floor((last - first) / (count - 1)) : NaN,
    };
}

export function sliceStats(trace: Trace, range: Span | null): SliceStats[] {
    const [from, to] = range ?? [-Infinity, Infinity];
    const byName = new Map<number, Occurrences>();
    for (const lane of trace.tracksOf(TrackKind.Slices, TrackKind.Async).flatMap((track) => track.lanes)) {
        const { count, start, end, key, b: self } = lane;
        for (let i = firstAfter(start, 0, count, from - 1); i < count && start[i] < to; i++) {
            let seen = byName.get(key[i]);
            if (!seen)
                byName.set(key[i], (seen = { count: 0, lengths: [], self: 0, first: Infinity, last: -Infinity }));
            seen.count++;
            seen.first = Math.min(seen.first, start[i]);
            seen.last = Math.max(seen.last, start[i]);
            seen.self += self[i] || 0;
            if (lane.isFinished(i)) seen.lengths.push(end[i] - start[i]);
        }
    }
    return [...byName].map(([name, seen]) => summarise(trace.text(name), seen));
}

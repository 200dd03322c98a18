// Finding the next or the previous event.
import { firstAfter } from "../model/lane";
import { indexOf, Item, itemAt, Trace } from "../model/trace";
import { searchedName } from "./paint";

export type Direction = 1 | -1;

// In the same lane.
export function neighbour(item: Item, direction: Direction): Item | null {
    const index = indexOf(item);
    const next = index + direction;
    return index >= 0 && next >= 0 && next < item.track.lanes[item.lane].count
        ? itemAt(item.track, item.lane, next)
        : null;
}

// The nearest marked one beyond `time`, in any track.
export function nextMarked(trace: Trace, marked: boolean[], time: number, direction: Direction): Item | null {
    let best: Item | null = null;
    for (const track of trace.tracks.values()) {
        for (let depth = 0; depth < track.lanes.length; depth++) {
            const nameOf = searchedName(trace, track, depth);
            const { count, start, key } = track.lanes[depth];
            const limit: number = best ? best.start * direction : Infinity;
            let i = direction > 0 ? firstAfter(start, 0, count, time) : firstAfter(start, 0, count, time - 0.5) - 1;
            for (; nameOf && i >= 0 && i < count && start[i] * direction < limit; i += direction) {
                if (!marked[nameOf(key[i])]) continue;
                best = itemAt(track, depth, i);
                break;
            }
        }
    }
    return best;
}

export function countMarked(trace: Trace, marked: boolean[]): number {
    let found = 0;
    for (const track of trace.tracks.values()) {
        track.lanes.forEach(({ count, key }, depth) => {
            const nameOf = searchedName(trace, track, depth);
            for (let i = 0; nameOf && i < count; i++) found += Number(marked[nameOf(key[i])] === true);
        });
    }
    return found;
}

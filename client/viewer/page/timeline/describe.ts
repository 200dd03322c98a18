// What there is to say about an interval: its facts, its place in the source, and what it is linked to.
import { duration, moment, quantity } from "../format";
import { functionName, moduleName } from "../model/profile";
import { BinderEnd, indexOf, Item, itemAt, NONE, Trace, TrackKind } from "../model/trace";
import { titleOf } from "./paint";

export interface Place {
    itid: number;
    time: number;
    item?: Item;
}

export interface Arrow {
    from: Place;
    to: Place;
}

export interface Description {
    title: string;
    name: string; // What selecting it selects in the other views; "" if nothing.
    end: number;
    facts: [label: string, value: string][];
    stack: number; // NONE without one.
    arrow: Arrow | null;
}

// A wake-up is noted on the runnable state, which comes right before the thread runs.
function wakeUp(trace: Trace, itid: number, time: number): Arrow | null {
    const states = trace.trackOfThread(TrackKind.State, itid)?.lanes[0];
    let index = states ? states.at(time, 0) : NONE;
    if (states && index > 0 && trace.text(states.key[index]) === "Running") index--;
    if (!states || index < 0 || states.a[index] <= 0) return null;
    return {
        from: { itid: states.a[index], time: states.start[index] },
        to: { itid, time: Math.min(states.end[index], trace.facts.to) },
    };
}

function binderPlace(trace: Trace, { itid, slice }: BinderEnd): Place | null {
    const track = trace.trackOfThread(TrackKind.Slices, itid);
    for (let depth = 0; track && depth < track.lanes.length; depth++) {
        const lane = track.lanes[depth];
        const index = lane.row.subarray(0, lane.count).indexOf(slice);
        if (index >= 0) return { itid, time: lane.start[index], item: itemAt(track, depth, index) };
    }
    return null;
}

function describeSlice(trace: Trace, item: Item, index: number, description: Description): void {
    const lane = item.track.lanes[item.lane];
    const { facts } = description;
    if (lane.b[index] >= 0) facts.push(["Self time", duration(lane.b[index])]);
    if (lane.a[index]) facts.push(["Category", trace.text(lane.a[index])]);
    for (const { key, value, type } of trace.args.get(lane.c[index])?.values() ?? []) {
        const number = Math.abs(value) > Number.MAX_SAFE_INTEGER ? `about ${value}` : String(value);
        const name = trace.text(key);
        if (item.track.name === "HTTP" && name.endsWith("_ns")) facts.push([name.slice(0, -3), duration(value)]);
        else facts.push([name, type === 1 ? trace.text(value) : type === 3 ? String(value !== 0) : number]);
    }
    const call = trace.binder.get(item.row);
    const [from, to] = call ? [binderPlace(trace, call.client), binderPlace(trace, call.server)] : [];
    if (!from || !to) return;
    description.arrow = { from, to };
    facts.push(["Client", trace.threadName(from.itid)], ["Server", trace.threadName(to.itid)]);
}

function describeSample(trace: Trace, item: Item, index: number, description: Description): void {
    const lane = item.track.lanes[item.lane];
    const { facts } = description;
    description.stack = item.lane ? lane.a[index] : lane.key[index];
    if (description.stack === NONE) return;
    const frame = trace.stacks.frameOf(description.stack);
    description.title = description.name = functionName(trace, frame.function);
    facts.push(["Module", moduleName(trace, frame.function)]);
    if (frame.file) facts.push(["Source", `${trace.text(frame.file)}:${frame.line}`]);
    facts.push(
        item.lane
            ? ["Samples", quantity(lane.b[index], "count")]
            : ["Event", trace.text(trace.events.get(lane.a[index])?.name ?? 0)],
    );
}

// Null once a live recording has dropped it.
export function describe(trace: Trace, item: Item): Description | null {
    const { track } = item;
    const lane = track.lanes[item.lane];
    const index = indexOf(item);
    if (index < 0) return null;
    const [key, a, b, c, end] = [lane.key[index], lane.a[index], lane.b[index], lane.c[index], lane.end[index]];
    const itid = track.kind === TrackKind.Cpu ? key : track.kind === TrackKind.Violations ? c : track.itid;
    const facts: [string, string][] = [["Start", moment(item.start - trace.facts.start)]];
    if (end > item.start) facts.push(["Duration", lane.isFinished(index) ? duration(end - item.start) : "unfinished"]);
    if (track.device) facts.push(["Device", trace.text(track.device)]);
    if (itid !== NONE)
        facts.push(["Thread", trace.threadName(itid)], ["Process", trace.processName(trace.threads[itid]?.ipid)]);
    const title = titleOf(trace, track, item.lane, key);
    const description: Description = {
        title,
        name: "",
        end: Math.min(end, trace.facts.to),
        facts,
        stack: NONE,
        arrow: null,
    };

    if (track.kind === TrackKind.Slices || track.kind === TrackKind.Async) {
        description.name = title;
        describeSlice(trace, item, index, description);
    } else if (track.kind === TrackKind.Samples) {
        describeSample(trace, item, index, description);
    } else if (track.kind === TrackKind.Cpu) {
        facts.push(["CPU", String(track.cpu)], ["Priority", quantity(b, "count")], ["End state", trace.text(a)]);
    } else if (track.kind === TrackKind.State) {
        facts.push(["CPU", quantity(b, "count")]);
    } else if (track.kind === TrackKind.Frames) {
        facts.push(["Series", trace.text(a)], ["Number", quantity(b, "count")]);
        if (c) facts.push(["Budget", duration(c * 1000)]);
    } else if (track.kind === TrackKind.Violations) {
        facts.push(["Broken by", trace.text(a)], ["Value", trace.text(b)]);
    } else if (track.kind === TrackKind.Loss) {
        facts.push(
            ["Events", quantity(b, "count") || "unknown"],
            ["Reason", trace.text(a)],
            ["CPU", c === NONE ? "" : String(c)],
        );
    } else if (track.kind === TrackKind.SystemEvent) {
        facts.push(["What", trace.text(a)], ["Process", trace.text(b)], ["Pid", c > 0 ? String(c) : ""]);
    } else if (track.kind === TrackKind.Log) {
        facts.push(["Source", trace.text(a)], ["Level", trace.text(b)], ["Pid", c > 0 ? String(c) : ""]);
    } else {
        facts.push(["Kind", trace.text(a)]);
    }
    if (track.kind === TrackKind.Cpu || track.kind === TrackKind.State) {
        const arrow = (description.arrow = wakeUp(trace, itid, item.start));
        if (arrow)
            facts.push(
                ["Woken by", trace.threadName(arrow.from.itid)],
                ["Waited", duration(arrow.to.time - arrow.from.time)],
            );
    }
    description.facts = facts.filter(([, value]) => value);
    return description;
}

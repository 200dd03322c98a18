// Everything that the page knows of a trace, arranged as tracks. ingest.ts fills it.
import { hashOf } from "../colors";
import { Facts } from "../source";
import { Counter } from "./counter";
import { Lane } from "./lane";
import { Stacks } from "./stacks";

// In the order in which a group shows them. The comments give a lane's key, a, b and c.
export enum TrackKind {
    Loss, // source, reason, events, cpu
    Violations, // rule, name, value as text, itid. The system has all of them, and a thread its own.
    Log, // text, source, level, pid
    SystemEvent, // name, summary, process's name, pid
    Cpu, // itid, end state, priority
    Irq, // name, category
    Counter,
    Frames, // flag, series, number, budget in microseconds
    Async, // As Slices.
    State, // state, waker's itid, cpu
    Slices, // name, category, self time, argset
    Samples, // Lane 0 has a tick for each: stack, event, weight. Below, merged: function's name, node, samples.
}

export const NONE = -1;

export interface Track {
    key: string;
    kind: TrackKind;
    name: string;
    lanes: Lane[];
    counter?: Counter;
    itid: number; // Whose it is: a thread's, a process's, a CPU's or, with all three NONE, the system's.
    ipid: number;
    cpu: number;
    device: number; // As in Rows.
    minor: boolean; // One of many, and so in a group that starts closed.
}

export interface Device {
    name: string;
    trouble: string; // A bad outcome, "outlier", or "".
    end: number;
}

export interface Process {
    pid: number;
    name: number;
}

export interface Thread {
    tid: number;
    name: number;
    ipid: number;
}

export interface SampleEvent {
    name: number;
    isTime: boolean;
    offCpu: boolean;
}

export interface BinderEnd {
    itid: number;
    slice: number;
}

export interface Argument {
    key: number;
    value: number;
    type: number;
}

// An interval of a track. It is named by what does not change when old ones are dropped.
export interface Item {
    track: Track;
    lane: number;
    row: number;
    start: number;
}

export function itemAt(track: Track, lane: number, index: number): Item {
    return { track, lane, row: track.lanes[lane].row[index], start: track.lanes[lane].start[index] };
}

// -1 once it has been dropped.
export function indexOf(item: Item): number {
    return item.track.lanes[item.lane].find(item.row, item.start);
}

export class Trace {
    readonly strings: string[] = [];
    readonly hashes: number[] = [];
    readonly processes: Process[] = [];
    readonly threads: Thread[] = [];
    readonly stacks = new Stacks();
    readonly events = new Map<number, SampleEvent>();
    readonly tracks = new Map<string, Track>();
    readonly binder = new Map<number, { time: number; client: BinderEnd; server: BinderEnd }>(); // By either slice.
    readonly args = new Map<number, Map<number, Argument>>(); // By argset, and then by row.
    readonly waits = new Map<number, Lane>(); // Off-CPU samples, by itid: stack, event, length. Each is at its end.
    revision = 0; // Changes with every update that brings rows.
    readonly devices = new Map<string, Device>(); // Of a run, by name.

    constructor(public facts: Facts) {
        for (const [name, trouble, end] of facts.devices.rows)
            this.devices.set(name ?? "", { name: name ?? "", trouble: trouble ?? "", end: facts.start + Number(end) });
    }

    // Up to where its last value, or what never ended, is known to hold.
    endOf(track: Track): number {
        return Math.min(this.devices.get(this.text(track.device))?.end ?? Infinity, this.facts.to);
    }

    text(id: number): string {
        return this.strings[id] ?? "";
    }

    addStrings(strings: string[]): void {
        for (const text of strings) {
            this.strings.push(text);
            // "Frame 12" and "Frame 13" are the same thing, and get one colour.
            this.hashes.push(hashOf(text.slice(0, 120).replace(/\d+/g, "")));
        }
    }

    threadName(itid: number): string {
        const thread = this.threads[itid];
        return thread ? `${this.text(thread.name) || "thread"} ${thread.tid}` : "";
    }

    processName(ipid: number): string {
        const process = this.processes[ipid];
        return process ? `${this.text(process.name).replace(/^\/.*\//, "") || "process"} ${process.pid}` : "";
    }

    trackOfThread(kind: TrackKind, itid: number): Track | undefined {
        return this.tracks.get(`${TrackKind[kind]}${itid}`);
    }

    tracksOf(...kinds: TrackKind[]): Track[] {
        return [...this.tracks.values()].filter((track) => kinds.includes(track.kind));
    }

    meta(name: string): string | undefined {
        return this.facts.meta.rows.find((row) => row[0] === name)?.[1] ?? undefined;
    }

    get itemCount(): number {
        let count = 0;
        for (const { lanes, counter } of this.tracks.values()) {
            count += lanes.reduce((sum, lane) => sum + lane.count, counter?.count ?? 0);
        }
        return count;
    }
}

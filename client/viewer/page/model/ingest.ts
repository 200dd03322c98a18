// Turns updates of the importer's tables into tracks. A row that comes again replaces what it was.
import { Unit } from "../format";
import { Rows, Update } from "../source";
import { Counter } from "./counter";
import { Lane } from "./lane";
import { NONE, Trace, Track, TrackKind } from "./trace";

const MOST_LANES = 256;
const MOST_NAMED_TRACKS = 24;
const MOST_LIVE_ARGSETS = 200_000;
const USUAL_SAMPLE_PERIOD = 2e6;

// The first that matches a counter's name gives its unit, and what its values are multiplied by.
const UNITS: [RegExp, Unit, number][] = [
    [/^(sys\.)?mem\./, "bytes", 1024],
    [/bytes$|^gpu\.used_bytes /, "bytes", 1],
    [/^cpu\.load$|^gpu\.(\S+\.)?load | \(%\)$/, "percent", 1],
    [/ \(W\)$/, "W", 1],
    [/ \(C\)$/, "C", 1],
    [/frequency/, "kHz", 1],
    [/time_ms$/, "ns", 1e6],
    [/./, "count", 1],
];
const MINOR_COUNTERS = /^(sys\.|mm\.|mem\.(?!rss$)|cpu\.\w*time_ms$|cpu_idle$|cpu_frequency)/;

type Owner = Partial<Pick<Track, "itid" | "ipid" | "cpu" | "minor">>;

// NaN, which is NULL, becomes NONE.
function id(value: number): number {
    return value >= 0 ? value : NONE;
}

function endOf(start: number, length: number): number {
    return length >= 0 ? start + length : Infinity;
}

export class Ingest {
    private readonly byOwner: Track[][] = []; // By kind, and then by the number in the track's key.
    private readonly newestRow = new Map<string, number>();
    private readonly counterNames: number[] = [];
    private readonly counterOwners: Owner[] = [];
    private readonly lastSamples = new Map<Track, { time: number; period: number }>();
    private shownEvent: number | undefined; // As in the reports: the first that has samples.
    private seen = NONE; // The newest row of the present table that an earlier update has brought.
    private namedTracks = 0;
    private device = 0; // Of the present table.

    constructor(private readonly trace: Trace) {}

    apply(update: Update): void {
        const trace = this.trace;
        const dropped = update.facts.from > trace.facts.from;
        trace.facts = update.facts;
        trace.addStrings(update.strings);
        for (const rows of update.tables) {
            if (rows.device !== this.device) this.turnTo(rows.device);
            this.seen = this.newestRow.get(rows.name) ?? NONE;
            this.readers[rows.name]?.(rows);
            this.newestRow.set(rows.name, Math.max(this.seen, rows.columns("row")[0][rows.count - 1]));
        }
        if (dropped) this.dropBefore(update.facts.from);
        if (update.tables.length || dropped) trace.revision++;
    }

    private readonly readers: Record<string, (rows: Rows) => void> = {
        process: (rows) =>
            this.each(rows, ["pid", "name"], (row, pid, name) => {
                this.trace.processes[row] = { pid, name };
            }),
        thread: (rows) =>
            this.each(rows, ["tid", "name", "ipid"], (row, tid, name, ipid) => {
                this.trace.threads[row] = { tid, name, ipid: id(ipid) };
            }),
        measure_filter: (rows) => this.each(rows, ["name"], (row, name) => (this.counterNames[row] = name)),
        cpu_measure_filter: (rows) => this.readOwners(rows, "cpu"),
        process_measure_filter: (rows) => this.readOwners(rows, "ipid"),
        thread_measure_filter: (rows) => this.readOwners(rows, "itid"),
        stack_module: (rows) => this.each(rows, ["name"], (row, name) => (this.trace.stacks.modules[row] = name)),
        stack_function: (rows) =>
            this.each(rows, ["name", "module_id"], (row, name, module) => {
                this.trace.stacks.functions[row] = { name, module };
            }),
        stack_frame: (rows) =>
            this.each(rows, ["function_id", "file", "line"], (row, inFunction, file, line) => {
                this.trace.stacks.frames[row] = { function: inFunction, file, line };
            }),
        stack_node: (rows) =>
            this.each(rows, ["parent_id", "frame_id"], (row, parent, frame) => {
                this.trace.stacks.parents[row] = parent;
                this.trace.stacks.nodeFrames[row] = frame;
            }),
        perf_event: (rows) =>
            this.each(rows, ["event_type_id", "name", "unit", "off_cpu"], (_, event, name, unit, off) => {
                this.trace.events.set(event, { name, isTime: /^n/.test(this.trace.text(unit)), offCpu: off === 1 });
            }),
        args: (rows) =>
            this.each(rows, ["argset", "key", "value", "datatype"], (row, argset, key, value, type) => {
                this.trace.args.set(argset, (this.trace.args.get(argset) ?? new Map()).set(row, { key, value, type }));
            }),
        callstack: (rows) => this.readSlices(rows),
        sched_slice: (rows) => this.readScheduling(rows),
        thread_state: (rows) => this.readStates(rows),
        irq: (rows) =>
            this.each(rows, ["ts", "dur", "callid", "name", "cat", "depth"], (row, ts, dur, cpu, name, cat, depth) => {
                this.put(this.lane(this.track(TrackKind.Irq, cpu, "cpu"), depth || 0), row, ts, dur, name, cat);
            }),
        frame_slice: (rows) => this.readFrames(rows),
        binder_transaction: (rows) => this.readBinder(rows),
        perf_sample: (rows) => this.readSamples(rows),
        measure: (rows) => this.readMeasures(rows),
        process_measure: (rows) => this.readMeasures(rows),
        thread_measure: (rows) => this.readMeasures(rows),
        sys_mem_measure: (rows) => this.readMeasures(rows),
        cpu_usage: (rows) => this.readRates(rows, "total_load", "CPU load", "percent", 1),
        diskio: (rows) => {
            this.readRates(rows, "rd_speed", "Disk read", "bytes/s", 1024);
            this.readRates(rows, "wr_speed", "Disk write", "bytes/s", 1024);
        },
        network: (rows) => {
            this.readRates(rows, "rx_speed", "Network in", "bytes/s", 1);
            this.readRates(rows, "tx_speed", "Network out", "bytes/s", 1);
        },
        power_event: (rows) => this.readLog(rows, 9, "Power events"),
        journal: (rows) => this.readLog(rows, 0, "Session"),
        command_output: (rows) => this.readLog(rows, 1, "Output"),
        log: (rows) =>
            this.each(rows, ["ts", "context", "tag", "level", "pid"], (row, ts, text, tag, level, pid) => {
                this.put(this.namedLane(TrackKind.Log, "Log", tag), row, ts, 0, text, tag, level, id(pid));
            }),
        hisys_all_event: (rows) =>
            this.each(
                rows,
                ["ts", "domain", "event_name", "info", "process", "pid"],
                (row, ts, domain, name, info, process, pid) => {
                    const lane = this.namedLane(TrackKind.SystemEvent, "Events", domain);
                    this.put(lane, row, ts, 0, name, info, process, id(pid));
                },
            ),
        violation: (rows) =>
            this.each(rows, ["ts", "dur", "itid", "rule", "name", "measured"], (row, ts, dur, itid, ...texts) => {
                const [rule, name, value] = texts;
                for (const owner of new Set([NONE, id(itid)])) {
                    const track = this.track(TrackKind.Violations, owner, "itid", owner === NONE ? "Violations" : "");
                    this.putInFreeLane(track, row, ts, dur, rule, name, value, id(itid));
                }
            }),
        data_loss: (rows) =>
            this.each(
                rows,
                ["ts", "dur", "source", "reason", "events", "cpu"],
                (row, ts, dur, source, reason, events, cpu) => {
                    const track = this.track(TrackKind.Loss, 0, null, "Lost data");
                    if (!Number.isNaN(ts))
                        this.putInFreeLane(track, row, ts, dur || 0, source, reason, events, id(cpu));
                },
            ),
    };

    // For the tables that are small. The large ones have loops of their own.
    private each(rows: Rows, names: string[], visit: (row: number, ...values: number[]) => void): void {
        const [row, ...columns] = rows.columns("row", ...names);
        for (let i = 0; i < rows.count; i++) visit(row[i], ...columns.map((column) => column[i]));
    }

    private turnTo(device: number): void {
        this.device = device;
        this.byOwner.length = this.namedTracks = 0;
    }

    // Every device of a run has a CPU 0, an idle task and a log, but other threads are told apart by their itid.
    private keyOf(key: string, { itid }: Owner = {}): string {
        return this.device && !(itid && itid > 0) ? `${key}@${this.device}` : key;
    }

    // Finds or adds it.
    private addTrack(plainKey: string, kind: TrackKind, name: string, owner: Owner): Track {
        const key = this.keyOf(plainKey, owner);
        let track = this.trace.tracks.get(key);
        if (!track) {
            const nobody = { itid: NONE, ipid: NONE, cpu: NONE };
            track = { key, kind, name, lanes: [], ...nobody, device: this.device, minor: false, ...owner };
            this.trace.tracks.set(key, track);
        }
        return track;
    }

    private track(kind: TrackKind, number: number, owner: "itid" | "ipid" | "cpu" | null, name = ""): Track {
        return ((this.byOwner[kind] ??= [])[id(number) + 1] ??= this.addTrack(
            `${TrackKind[kind]}${id(number)}`,
            kind,
            name,
            owner ? { [owner]: id(number) } : {},
        ));
    }

    private httpTrack(itid: number): Track {
        return this.addTrack(`Http${itid}`, TrackKind.Async, "HTTP", { itid });
    }

    private counter(key: string, name: string, unit: Unit, scale: number, owner: Owner = {}): Counter {
        const track = this.addTrack(key, TrackKind.Counter, name, owner);
        return (track.counter ??= new Counter(unit, scale));
    }

    // Of the system's track for one log or domain. hiprofiler's logs have hundreds of tags, so the rest share one.
    private namedLane(kind: TrackKind, prefix: string, name: number): Lane {
        const wanted = `${prefix}: ${this.trace.text(name)}`;
        const fits = this.trace.tracks.has(this.keyOf(wanted)) || this.namedTracks++ < MOST_NAMED_TRACKS;
        const key = fits ? wanted : `${prefix}: others`;
        return this.lane(this.addTrack(key, kind, key, {}), 0);
    }

    private lane(track: Track, depth: number): Lane {
        while (track.lanes.length <= depth) track.lanes.push(new Lane());
        return track.lanes[depth];
    }

    private put(lane: Lane, row: number, start: number, length: number, key: number, a = 0, b = 0, c = 0): void {
        if (row > this.seen) {
            lane.add(row, start, endOf(start, length), key, a, b, c);
            return;
        }
        const index = lane.find(row, start);
        if (index >= 0) lane.set(index, endOf(start, length), key, a, b, c);
    }

    // For intervals that overlap without nesting.
    private putInFreeLane(
        track: Track,
        row: number,
        start: number,
        length: number,
        key: number,
        a: number,
        b: number,
        c: number,
    ): void {
        const fits = (lane: Lane): boolean => (row > this.seen ? lane.lastEnd <= start : lane.find(row, start) >= 0);
        const lane =
            track.lanes.find(fits) ?? (row > this.seen && this.lane(track, Math.min(track.lanes.length, MOST_LANES)));
        if (lane) this.put(lane, row, start, length, key, a, b, c);
    }

    private readSlices(rows: Rows): void {
        const [row, ts, dur, self, itid, starter, name, cat, depth, argset] = rows.columns(
            "row",
            "ts",
            "dur",
            "self_dur",
            "callid",
            "child_callid",
            "name",
            "cat",
            "depth",
            "argsetid",
        );
        for (let i = 0; i < rows.count; i++) {
            if (starter[i] >= 0) {
                const isRequest = this.trace.strings[cat[i]] === "http";
                const track = isRequest ? this.httpTrack(itid[i]) : this.track(TrackKind.Async, itid[i], "itid");
                this.putInFreeLane(track, row[i], ts[i], dur[i], name[i], cat[i], self[i], id(argset[i]));
            } else {
                const lane = this.lane(this.track(TrackKind.Slices, itid[i], "itid"), depth[i] || 0);
                this.put(lane, row[i], ts[i], dur[i], name[i], cat[i], self[i], id(argset[i]));
            }
        }
    }

    private readScheduling(rows: Rows): void {
        const [row, ts, dur, cpu, itid, state, priority] = rows.columns(
            "row",
            "ts",
            "dur",
            "cpu",
            "itid",
            "end_state",
            "priority",
        );
        for (let i = 0; i < rows.count; i++) {
            const lane = this.lane(this.track(TrackKind.Cpu, cpu[i], "cpu"), 0);
            // Thread 0 is the idle task.
            if (itid[i]) this.put(lane, row[i], ts[i], dur[i], itid[i], state[i], priority[i]);
        }
    }

    private readStates(rows: Rows): void {
        const [row, ts, dur, cpu, itid, state, waker] = rows.columns(
            "row",
            "ts",
            "dur",
            "cpu",
            "itid",
            "state",
            "waker_itid",
        );
        for (let i = 0; i < rows.count; i++) {
            const lane = this.lane(this.track(TrackKind.State, itid[i], "itid"), 0);
            this.put(lane, row[i], ts[i], dur[i], state[i], id(waker[i]), cpu[i]);
        }
    }

    private readFrames(rows: Rows): void {
        this.each(
            rows,
            ["ts", "dur", "itid", "type", "flag", "vsync", "series", "frame_no", "budget"],
            (row, ts, dur, itid, type, flag, vsync, series, number, budget) => {
                // Only what really happened. The flag says how that compares with what was expected.
                if (type === 1) return;
                const track = this.track(TrackKind.Frames, itid, "itid", itid >= 0 ? "" : "Display frames");
                const micros = Math.round(budget / 1000) || 0;
                this.putInFreeLane(track, row, ts, dur, flag || 0, series || 0, series ? number : vsync, micros);
            },
        );
    }

    private readBinder(rows: Rows): void {
        this.each(
            rows,
            ["ts", "client_itid", "client_slice_id", "server_itid", "server_slice_id"],
            (_, time, clientThread, clientSlice, serverThread, serverSlice) => {
                if (!(clientSlice >= 0 && serverSlice >= 0)) return;
                const client = { itid: clientThread, slice: clientSlice };
                const call = { time, client, server: { itid: serverThread, slice: serverSlice } };
                this.trace.binder.set(clientSlice, call).set(serverSlice, call);
            },
        );
    }

    private readSamples(rows: Rows): void {
        const { events, waits } = this.trace;
        const [row, ts, itid, stack, event, weight] = rows.columns(
            "row",
            "timestamp_trace",
            "itid",
            "callchain_id",
            "event_type_id",
            "event_count",
        );
        this.shownEvent ??= [...events].find(([type, { offCpu }]) => !offCpu && event.includes(type))?.[0];
        for (let i = 0; i < rows.count; i++) {
            if (row[i] <= this.seen) continue;
            const kind = events.get(event[i]);
            if (kind?.offCpu) {
                if (!waits.has(itid[i])) waits.set(itid[i], new Lane());
                waits.get(itid[i])?.add(row[i], ts[i], ts[i], id(stack[i]), event[i], weight[i]);
            } else if (event[i] === this.shownEvent) {
                const track = this.track(TrackKind.Samples, itid[i], "itid");
                this.lane(track, 0).add(row[i], ts[i], ts[i], id(stack[i]), event[i], weight[i]);
                this.mergeSample(track, row[i], ts[i], stack[i], kind?.isTime ? weight[i] : NaN);
            }
        }
    }

    // A sample stands for the period that it ends. It extends each frame that the sample before it had too.
    private mergeSample(track: Track, row: number, time: number, stack: number, knownPeriod: number): void {
        const { stacks } = this.trace;
        const last = this.lastSamples.get(track) ?? { time: -Infinity, period: USUAL_SAMPLE_PERIOD };
        const gap = time - last.time;
        const period = knownPeriod || Math.min(gap, 1.2 * last.period + 1000);
        this.lastSamples.set(track, { time: Math.max(time, last.time), period });
        if (gap < 0) return;
        let continues = gap <= 2 * period;
        const start = continues ? last.time : time - period;
        stacks
            .path(stack)
            .slice(0, MOST_LANES)
            .forEach((node, depth) => {
                const lane = this.lane(track, depth + 1);
                const name = stacks.functions[stacks.frameOf(node).function].name;
                const newest = lane.count - 1;
                continues &&= lane.lastEnd === last.time && lane.key[newest] === name;
                if (continues) lane.set(newest, time, name, lane.a[newest], lane.b[newest] + 1, 0);
                else lane.add(row, start, time, name, node, 1);
            });
    }

    private readOwners(rows: Rows, owner: "itid" | "ipid" | "cpu"): void {
        this.each(rows, ["id", owner], (_, counter, number) => (this.counterOwners[counter] = { [owner]: id(number) }));
    }

    private readMeasures(rows: Rows): void {
        const [row, ts, value, filter] = rows.columns("row", "ts", "value", "filter_id");
        const counters: Counter[] = [];
        for (let i = 0; i < rows.count; i++) {
            if (row[i] > this.seen)
                (counters[filter[i]] ??= this.measureCounter(filter[i], rows.name)).add(ts[i], value[i]);
        }
    }

    private measureCounter(filter: number, table: string): Counter {
        const owner = this.counterOwners[filter];
        // An export of one process leaves out the owners of the others' counters.
        if (!owner && /^(process|thread)/.test(table)) return new Counter("count");
        const name = this.trace.text(this.counterNames[filter]) || "counter";
        const [, unit, scale] = UNITS.find(([pattern]) => pattern.test(name)) as [RegExp, Unit, number];
        const minor = MINOR_COUNTERS.test(name) || (name.startsWith("cpu.") && owner?.ipid === undefined);
        return this.counter(`Counter${filter}`, name, unit, scale, { ...owner, minor });
    }

    // Their `dur` looks back.
    private readRates(rows: Rows, column: string, name: string, unit: Unit, scale: number): void {
        this.each(rows, ["ts", "dur", column], (row, ts, dur, value) => {
            if (row > this.seen) this.counter(name, name, unit, scale).add(ts - (dur || 0), value);
        });
    }

    private readLog(rows: Rows, number: number, name: string): void {
        this.each(rows, ["ts", "text", "source"], (row, ts, text, source) => {
            this.put(this.lane(this.track(TrackKind.Log, number, null, name), 0), row, ts, 0, text, source || 0);
        });
    }

    private dropBefore(time: number): void {
        const { tracks, waits, binder, args } = this.trace;
        for (const track of tracks.values()) {
            track.lanes.forEach((lane) => lane.dropBefore(time));
            track.counter?.dropBefore(time);
        }
        waits.forEach((lane) => lane.dropBefore(time));
        // Both are in the order in which they came.
        for (const [slice, call] of binder) if (call.time >= time || !binder.delete(slice)) break;
        for (const argset of args.keys()) if (args.size <= MOST_LIVE_ARGSETS || !args.delete(argset)) break;
    }
}

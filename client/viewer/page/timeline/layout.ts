// Which tracks are shown, in which groups, and where.
import { Device, NONE, Trace, Track, TrackKind } from "../model/trace";
import { State } from "../state";

const GROUP_HEIGHT = 26;
const OPEN_PROCESSES = 3;
const OPEN_DEVICES = 3; // Of more, each starts as one row.
const SYSTEM_GROUPS = ["system", "power", "io"];
const SENSORS = /^gpu\.|^(battery|supply|rapl|hwmon|thermal|cooling|throttle|backlight)\/|^Power events$/;
const MINOR_SENSORS = / \((state|V|A|Ah|Wh)\)$|^hwmon\/.* \(C\)$/;
const POLLED = /^(cpu|memory|process|diskio|network|gpu|xpower)-plugin$|^sonde-/;

export const PADDING = 2;

interface Group {
    key: string;
    plainKey: string; // Without the device.
    device: number;
    name: string;
    tracks: Track[];
    openByDefault: boolean;
}

// A heading, a track, or a closed device with the track that stands for it.
export interface Row {
    key: string;
    label: string;
    detail: string;
    top: number;
    height: number;
    open: boolean | null; // Null if there is nothing to close.
    device?: Device; // On that device's own row.
    track?: Track; // A heading has none.
    lanes: number; // That are shown.
}

export function laneHeight(track: Track, lane: number): number {
    switch (track.kind) {
        case TrackKind.Counter:
            return 28;
        case TrackKind.Cpu:
            return 22;
        case TrackKind.State:
            return 14;
        case TrackKind.Samples:
            return lane ? 15 : 12;
        default:
            return 17;
    }
}

// From the top of its row.
export function laneTop(track: Track, lane: number): number {
    return PADDING + (lane ? laneHeight(track, 0) + (lane - 1) * laneHeight(track, 1) : 0);
}

const KIND_NAMES: Partial<Record<TrackKind, string>> = {
    [TrackKind.Violations]: "violations",
    [TrackKind.Irq]: "interrupts",
    [TrackKind.Frames]: "frames",
    [TrackKind.Async]: "async",
    [TrackKind.State]: "state",
    [TrackKind.Slices]: "slices",
    [TrackKind.Samples]: "samples",
};

function labelsOf(trace: Trace, track: Track): [label: string, detail: string] {
    const owner = track.itid !== NONE ? trace.threadName(track.itid) : track.cpu !== NONE ? `CPU ${track.cpu}` : "";
    return owner ? [owner, track.name || (KIND_NAMES[track.kind] ?? "")] : [track.name, ""];
}

function processOf(trace: Trace, track: Track): number {
    return track.itid === NONE ? track.ipid : (trace.threads[track.itid]?.ipid ?? NONE);
}

function isMinor({ minor, counter }: Track): boolean {
    return minor || (counter !== undefined && counter.least === counter.greatest);
}

// What was put there on purpose counts for more than what the kernel says about everybody.
function interest(track: Track): number {
    if (track.counter) return isMinor(track) ? 0 : 1000;
    const count = track.lanes.reduce((sum, lane) => sum + lane.count, 0);
    return track.kind === TrackKind.State ? count / 100 : count;
}

// The program's own timings if there are any, and otherwise the load.
function summaryOf(tracks: Track[]): Track {
    const timed = [TrackKind.Frames, TrackKind.Async, TrackKind.Slices];
    const score = (track: Track): number =>
        interest(track) + (timed.includes(track.kind) ? 2e9 : track.name === "CPU load" ? 1e9 : 0);
    return tracks.reduce((best, track) => (score(track) > score(best) ? track : best));
}

function heading(key: string, label: string, open: boolean | null, detail = ""): Row {
    return { key, label, detail, top: 0, height: GROUP_HEIGHT, open, lanes: 0 };
}

function trackRow(trace: Trace, track: Track, open: boolean | null): Row {
    const [label, detail] = labelsOf(trace, track);
    const lanes = open ? track.lanes.length : 1;
    return { key: track.key, label, detail, top: 0, height: laneTop(track, lanes) + PADDING, open, track, lanes };
}

function deviceKey(name: string): string {
    return `device/${name}`;
}

function deviceRow(trace: Trace, device: Device, groups: Group[], open: boolean): Row {
    const key = deviceKey(device.name);
    const label = device.trouble ? `${device.name}: ${device.trouble}` : device.name;
    if (open || !groups.length) return { ...heading(key, label, groups.length ? open : null), device };
    const row = trackRow(trace, summaryOf(groups.flatMap(({ tracks }) => tracks)), false);
    return { ...row, key, label, detail: row.label, height: Math.max(row.height, GROUP_HEIGHT), device };
}

// Those that failed, the outliers, and the rest.
function compareDevices(a: Device, b: Device): number {
    const rank = ({ trouble }: Device): number => (!trouble ? 2 : Number(trouble === "outlier"));
    return rank(a) - rank(b) || a.name.localeCompare(b.name, "en", { numeric: true });
}

export class Layout {
    rows: Row[] = [];
    pinned: Row[] = [];
    height = 0;
    pinnedHeight = 0;
    // Both are settled when a process is first seen, so that nothing jumps while a recording grows.
    private readonly ranks = new Map<string, number>();
    private readonly opened = new Set<string>();
    private readonly openProcesses = new Map<number, number>(); // By device.

    constructor(readonly trace: Trace) {}

    update({ pinned, toggled }: State): void {
        const isOpen = (key: string, byDefault: boolean): boolean => byDefault !== toggled.includes(key);
        const { trace } = this;
        const rowOf = (track: Track): Row =>
            trackRow(trace, track, track.lanes.length > 1 ? isOpen(track.key, true) : null);
        const groupRows = ({ key, name, tracks, openByDefault }: Group): Row[] =>
            isOpen(key, openByDefault)
                ? [heading(key, name, true), ...tracks.map(rowOf)]
                : [heading(key, name, false, `${tracks.length} track${tracks.length === 1 ? "" : "s"}`)];
        const groups = this.groups();
        const deviceRows = (device: Device): Row[] => {
            const own = groups.filter((group) => trace.text(group.device) === device.name);
            const open = isOpen(deviceKey(device.name), trace.devices.size <= OPEN_DEVICES);
            return [deviceRow(trace, device, own, open), ...(open ? own.flatMap(groupRows) : [])];
        };
        this.rows = [
            ...groups.filter(({ device }) => !trace.devices.has(trace.text(device))).flatMap(groupRows),
            ...[...trace.devices.values()].sort(compareDevices).flatMap(deviceRows),
        ];
        this.pinned = pinned.flatMap((key) => trace.tracks.get(key) ?? []).map(rowOf);
        // There they have no heading to tell their device.
        for (const row of this.pinned)
            if (row.track?.device) row.label = `${this.trace.text(row.track.device)}: ${row.label}`;
        const stack = (rows: Row[]): number => rows.reduce((top, row) => (row.top = top) + row.height, 0);
        this.height = stack(this.rows);
        this.pinnedHeight = stack(this.pinned);
    }

    // The keys of `toggled` with which that track's lane is shown.
    revealing(track: Track, lane: number, toggled: string[]): string[] {
        const group = this.groups().find(({ tracks }) => tracks.includes(track));
        const defaults = new Map<string, boolean>();
        if (lane) defaults.set(track.key, true);
        if (group) defaults.set(group.key, group.openByDefault);
        if (track.device)
            defaults.set(deviceKey(this.trace.text(track.device)), this.trace.devices.size <= OPEN_DEVICES);
        const closed = [...defaults].filter(([, open]) => !open).map(([key]) => key);
        return [...toggled.filter((key) => !defaults.has(key)), ...closed];
    }

    private groupOf(track: Track): [key: string, name: string] {
        const { trace } = this;
        if (track.counter?.unit === "bytes/s") return ["io", "Disk and network"];
        const ipid = processOf(trace, track);
        if (ipid === NONE && SENSORS.test(track.name))
            return MINOR_SENSORS.test(track.name) ? ["power-more", "More sensors"] : ["power", "GPU, power and heat"];
        const [key, name] =
            ipid !== NONE
                ? [`process${ipid}`, trace.processName(ipid)]
                : track.itid !== NONE
                  ? ["threads", "Other threads"]
                  : ["system", "System"];
        return isMinor(track) ? [`${key}-more`, `${name}: more counters`] : [key, name];
    }

    private groups(): Group[] {
        const groups = new Map<string, Group>();
        for (const track of this.trace.tracks.values()) {
            const { device } = track;
            const [plainKey, plainName] = this.groupOf(track);
            const key = device ? `${device}/${plainKey}` : plainKey;
            const name = device ? `${this.trace.text(device)}: ${plainName}` : plainName;
            if (!groups.has(key)) groups.set(key, { key, plainKey, device, name, tracks: [], openByDefault: false });
            groups.get(key)?.tracks.push(track);
        }
        this.rankNew([...groups.values()]);
        const tidOf = (track: Track): number => this.trace.threads[track.itid]?.tid ?? 0;
        for (const group of groups.values()) {
            group.openByDefault = this.opened.has(group.key);
            group.tracks.sort((a, b) => tidOf(a) - tidOf(b) || a.kind - b.kind || a.cpu - b.cpu);
        }
        const rank = ({ key }: Group): number =>
            (this.ranks.get(key.replace("-more", "")) ?? 1e9) + (key.endsWith("-more") ? 0.5 : 0);
        return [...groups.values()].sort((a, b) => a.device - b.device || rank(a) - rank(b));
    }

    private rankNew(groups: Group[]): void {
        const onlyPolled = this.trace.facts.sources.rows.every(([name]) => POLLED.test(name ?? ""));
        const scored = groups
            .filter(({ key }) => !this.ranks.has(key) && !key.endsWith("-more"))
            .map((group) => ({ ...group, score: group.tracks.reduce((sum, track) => sum + interest(track), 0) }));
        for (const { key, plainKey, device } of scored.sort((a, b) => b.score - a.score)) {
            const place = SYSTEM_GROUPS.indexOf(plainKey);
            this.ranks.set(key, place < 0 ? this.ranks.size : place - SYSTEM_GROUPS.length);
            const processes = this.openProcesses.get(device) ?? 0;
            // Where the system is only the background of a program, it must not push that out of sight.
            if (place < 0 ? processes < (device ? 1 : OPEN_PROCESSES) : plainKey !== "io" || onlyPolled) {
                this.opened.add(key);
                if (place < 0) this.openProcesses.set(device, processes + 1);
            }
        }
    }
}

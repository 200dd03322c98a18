// Where updates come from: `sonde view`, or the page itself if it was exported. feed.h describes their form.
import { Unit } from "./format";

export interface QueryResult {
    columns: string[];
    rows: (string | null)[][];
    more: boolean;
}

export interface Metric {
    name: string;
    what: string;
    flag: string;
    unit: Unit;
    recorded: boolean;
}

export interface LiveStatus {
    state: "starting" | "recording" | "paused" | "redialling" | "stopping" | "stopped";
    delay: number;
    lost: number;
    message: string;
}

export interface DiffFrame {
    name: string;
    details: string;
    depth: number;
    start: number; // Of the whole width, as is `share`.
    share: number;
    heat: number; // From -1 for much better to 1 for much worse.
}

export interface Diff {
    runs: [before: number, after: number];
    notes: string[];
    sections: { title: string; unit: Unit; rows: (string | number | null)[][]; frames: DiffFrame[] }[];
}

// Every time is in nanoseconds from `origin`, which is too large for a number and so stays text.
export interface Facts {
    origin: string;
    start: number; // Of the trace: where --from and --to count from.
    from: number; // Of what is still held.
    to: number;
    health: QueryResult;
    sources: QueryResult;
    meta: QueryResult;
    rules: QueryResult;
    devices: QueryResult; // Of a run: the name, what is amiss, and the end from `start`.
    metrics: Metric[];
    diff?: Diff; // Only in the first update.
    title?: string;
    editor?: string;
    live?: LiveStatus;
    profiles?: Record<string, number[] | string>; // In an exported page: pairs of a stack and its weight, or an error.
}

interface TableHeader {
    name: string;
    device: number;
    count: number;
    columns: Record<string, [offset: number, width: number]>;
}

// Some rows of one table. NULL is NaN, and a text is the id of its string.
export class Rows {
    readonly name = this.header.name;
    readonly device = this.header.device; // In a run, the id of its name. Otherwise 0.
    readonly count = this.header.count;

    constructor(
        private readonly header: TableHeader,
        private readonly data: ArrayBuffer,
        private readonly base: number,
    ) {}

    columns(...names: string[]): Float64Array[] {
        return names.map((name) => this.column(name));
    }

    private column(name: string): Float64Array {
        const place = this.header.columns[name];
        if (!place) return new Float64Array(this.count).fill(NaN);
        if (place[1] === 8) return new Float64Array(this.data, this.base + place[0], this.count);
        const narrow = new Int32Array(this.data, this.base + place[0], this.count);
        const wide = new Float64Array(this.count);
        for (let i = 0; i < narrow.length; i++) wide[i] = narrow[i] === -0x80000000 ? NaN : narrow[i];
        return wide;
    }
}

export interface Update {
    facts: Facts;
    reset: boolean; // It does not continue the earlier ones.
    cursor: string;
    strings: string[];
    tables: Rows[];
}

function decode(data: ArrayBuffer): Update {
    const length = new DataView(data).getUint32(0, true);
    const { reset, cursor, strings, tables, ...facts } = JSON.parse(
        new TextDecoder().decode(new Uint8Array(data, 4, length)),
    );
    return {
        facts,
        reset,
        cursor,
        strings,
        tables: tables.map((table: TableHeader) => new Rows(table, data, 4 + length)),
    };
}

export class Server {
    private cursor = "";

    async update(): Promise<Update> {
        const update = decode(await (await this.ask(`update?cursor=${this.cursor}`)).arrayBuffer());
        this.cursor = update.cursor;
        return update;
    }

    // The range counts from the trace's start.
    async profile(metric: string, range: [number, number] | null): Promise<number[]> {
        return (await this.ask(`profile?metric=${metric}${range ? `&from=${range[0]}&to=${range[1]}` : ""}`)).json();
    }

    async query(sql: string): Promise<QueryResult> {
        return (await this.ask("sql", sql)).json();
    }

    async control(action: "start" | "pause" | "stop"): Promise<void> {
        await this.ask("control", action);
    }

    private async ask(path: string, body?: string): Promise<Response> {
        const response = await fetch(path, { method: body === undefined ? "GET" : "POST", body }).catch(() => {
            throw new Error("'sonde view' is no longer running");
        });
        if (!response.ok) throw new Error(await response.text());
        return response;
    }
}

declare const DecompressionStream: new (format: string) => ReadableWritablePair;

export async function embeddedUpdate(holder: HTMLElement): Promise<Update> {
    const text = atob(holder.textContent ?? "");
    holder.remove();
    const packed = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
    const stream = new Response(packed).body?.pipeThrough(new DecompressionStream("deflate"));
    return decode(await new Response(stream).arrayBuffer());
}

// Numbers as the command line writes them.

export type Unit = "count" | "bytes" | "ns" | "percent" | "bytes/s" | "kHz" | "W" | "C";

function scaled(amount: number, step: number, names: string[]): string {
    let unit = 0;
    for (; amount >= 999.5 && unit + 1 < names.length; unit++) amount /= step;
    return `${amount.toFixed(!unit || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2)} ${names[unit]}`;
}

export function duration(ns: number): string {
    const seconds = Math.floor(ns / 1e9);
    const pad = (value: number): string => String(Math.floor(value) % 60).padStart(2, "0");
    if (seconds < 60) return scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
    return seconds < 3600
        ? `${Math.floor(seconds / 60)}m ${pad(seconds)}s`
        : `${Math.floor(seconds / 3600)}h ${pad(seconds / 60)}m`;
}

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 3 });

const formats: Record<Unit, (value: number) => string> = {
    count: (value) => grouped.format(value),
    bytes: (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
    "bytes/s": (value) => `${formats.bytes(value)}/s`,
    ns: duration,
    percent: (value) => `${value.toFixed(1)} %`,
    W: (value) => `${grouped.format(value)} W`,
    C: (value) => `${value.toFixed(1)} °C`,
    kHz: (value) => scaled(value, 1000, ["kHz", "MHz", "GHz"]),
};

export function quantity(value: number, unit: Unit): string {
    return Number.isNaN(value) ? "" : (value < 0 ? "-" : "") + formats[unit](Math.abs(value));
}

// Seconds, with the decimals that `resolution` nanoseconds need. It is what --from and --to take.
export function moment(ns: number, resolution = 1): string {
    const whole = Math.round(Math.abs(ns));
    const decimals = Math.max(0, Math.min(9, 9 - Math.floor(Math.log10(resolution) + 1e-9)));
    const fraction = String(whole % 1e9)
        .padStart(9, "0")
        .slice(0, decimals);
    return `${ns < 0 ? "-" : ""}${Math.floor(whole / 1e9)}${decimals ? "." : ""}${fraction}s`;
}

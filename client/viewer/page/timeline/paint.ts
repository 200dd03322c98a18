// Draws tracks. A lane becomes one row of pixels, which is then stretched: the cost follows the pixels, however many
// events lie behind them.
import { css, faded, hashOf, Palette, Pixel } from "../colors";
import { element, shorten, SMALL_FONT } from "../dom";
import { quantity } from "../format";
import { Counter } from "../model/counter";
import { firstAfter, Lane } from "../model/lane";
import { Trace, Track, TrackKind } from "../model/trace";
import { laneHeight, laneTop, Row } from "./layout";

const SMALLEST_LABEL = 26;

// From times to the canvas and back.
export class Scale {
    readonly perPixel = (this.to - this.from) / this.width;

    constructor(
        readonly from: number,
        readonly to: number,
        readonly left: number,
        readonly width: number,
    ) {}

    x(time: number): number {
        return this.left + (time - this.from) / this.perPixel;
    }

    time(x: number): number {
        return this.from + (x - this.left) * this.perPixel;
    }
}

export interface Scene {
    trace: Trace;
    palette: Palette;
    scale: Scale;
    marked: boolean[] | null;
}

const STATE_NAMES: Record<string, string> = {
    R: "Runnable",
    "R+": "Runnable (preempted)",
    S: "Sleeping",
    I: "Idle",
    D: "Blocked",
    "D-IO": "Blocked on I/O",
    "D-NIO": "Blocked",
    T: "Stopped",
    t: "Traced",
    X: "Dead",
    Z: "Zombie",
};

// What an interval is called.
export function titleOf(trace: Trace, track: Track, depth: number, key: number): string {
    switch (track.kind) {
        case TrackKind.Cpu:
            return trace.threadName(key);
        case TrackKind.State:
            return STATE_NAMES[trace.text(key)] ?? trace.text(key);
        case TrackKind.Frames:
            return key === 1 ? "Late frame" : "Frame";
        case TrackKind.Loss:
            return `Lost: ${trace.text(key)}`;
        case TrackKind.Samples:
            return depth ? trace.text(key) : "Sample";
        default:
            return trace.text(key);
    }
}

// The id of the string that a search looks at, for each key; null if this lane has none.
export function searchedName(trace: Trace, track: Track, depth: number): ((key: number) => number) | null {
    if (track.kind === TrackKind.Cpu) return (itid) => trace.threads[itid]?.name;
    const nameless =
        track.kind === TrackKind.State ||
        track.kind === TrackKind.Frames ||
        (track.kind === TrackKind.Samples && !depth);
    return nameless ? null : (name) => name;
}

// 0 leaves it blank.
function plainColors({ trace, palette }: Scene, track: Track, depth: number): (key: number) => Pixel {
    switch (track.kind) {
        case TrackKind.Cpu:
            return (itid) => {
                const thread = trace.threads[itid];
                return palette.ofHash(7 * (trace.processes[thread?.ipid]?.pid || thread?.tid || 0));
            };
        case TrackKind.State:
            return (state) => {
                const name = trace.strings[state] ?? "";
                return name === "Running"
                    ? palette.good
                    : name[0] === "R"
                      ? palette.runnable
                      : name[0] === "D"
                        ? palette.blocked
                        : name === "S" || name === "I"
                          ? 0
                          : palette.neutral;
            };
        case TrackKind.Frames:
            return (flag) => (flag === 1 ? palette.bad : flag ? palette.neutral : palette.good);
        case TrackKind.Loss:
        case TrackKind.Violations:
            return () => palette.bad;
        case TrackKind.SystemEvent:
            return (name) => (/CRASH|KILL|ERROR|WARNING/.test(trace.text(name)) ? palette.bad : palette.tick);
        case TrackKind.Log:
            return () => palette.tick;
        default:
            return track.kind === TrackKind.Samples && !depth
                ? () => palette.tick
                : (name) => palette.ofHash(trace.hashes[name] ?? 0);
    }
}

interface Label {
    text: string;
    x: number;
    y: number;
    room: number;
    dim: boolean;
}

export class Painter {
    private readonly strips = element("canvas");
    private image = new ImageData(1, 1);
    private pixels = new Uint32Array(1);
    private placed: { y: number; height: number }[] = [];
    private labels: Label[] = [];

    // Draws the parts of these rows that lie from `top` to `bottom`. `offset` is where their own top is.
    paint(
        context: CanvasRenderingContext2D,
        scene: Scene,
        rows: Row[],
        offset: number,
        top: number,
        bottom: number,
    ): void {
        this.reserve(Math.ceil(scene.scale.width), Math.ceil((bottom - top) / 12) + 2);
        for (const { track, top: rowTop, lanes } of rows) {
            if (track?.counter)
                this.paintCounter(context, scene, track, track.counter, offset + rowTop + laneTop(track, 0));
            for (let depth = 0; track && depth < Math.min(lanes, track.lanes.length); depth++) {
                const y = offset + rowTop + laneTop(track, depth);
                const height = laneHeight(track, depth) - 1;
                if (y + height > top && y < bottom) this.paintLane(scene, track, depth, y, height);
            }
        }
        this.flush(context, scene);
    }

    private reserve(width: number, height: number): void {
        if (this.image.width !== width || this.image.height < height) {
            Object.assign(this.strips, { width, height });
            this.image = new ImageData(width, height);
            this.pixels = new Uint32Array(this.image.data.buffer);
        }
        this.pixels.fill(0);
    }

    private paintLane(scene: Scene, track: Track, depth: number, y: number, height: number): void {
        const { trace, scale, marked } = scene;
        const { count, start, end, key }: Lane = track.lanes[depth];
        const colorOf = plainColors(scene, track, depth);
        const nameOf = marked && track.kind !== TrackKind.Loss ? searchedName(trace, track, depth) : null;
        const { pixels } = this;
        const { width } = this.image;
        const base = (this.placed.push({ y, height }) - 1) * width;
        const last = trace.endOf(track);
        const perTime = 1 / scale.perPixel;
        let covered = 0; // Pixels before this one are done.
        for (let i = firstAfter(end, 0, count, scale.from - 1); i < count && start[i] <= scale.to && covered < width;) {
            let color = colorOf(key[i]);
            if (!color) {
                i++;
                continue;
            }
            const dim = nameOf !== null && marked !== null && !marked[nameOf(key[i])];
            if (dim) color = faded(color, 0x60);
            const left = Math.max(Math.min(Math.floor((start[i] - scale.from) * perTime), width - 1), covered);
            covered = Math.min(Math.max(Math.floor((Math.min(end[i], last) - scale.from) * perTime), left + 1), width);
            // With room for it, a gap tells neighbours apart.
            for (let x = left, right = covered - Number(covered - left > 3); x < right; x++) pixels[base + x] = color;
            if (covered - left >= SMALLEST_LABEL) {
                const text = titleOf(trace, track, depth, key[i]);
                this.labels.push({
                    text,
                    x: scale.left + left + 4,
                    y: y + height / 2 + 0.5,
                    room: covered - left - 6,
                    dim,
                });
            }
            i = firstAfter(end, i + 1, count, scale.from + covered * scale.perPixel - 0.5);
        }
    }

    private flush(context: CanvasRenderingContext2D, { scale, palette }: Scene): void {
        const { width } = this.image;
        this.strips.getContext("2d")?.putImageData(this.image, 0, 0);
        context.imageSmoothingEnabled = false;
        this.placed.forEach(({ y, height }, strip) =>
            context.drawImage(this.strips, 0, strip, width, 1, scale.left, y, width, height),
        );
        context.font = SMALL_FONT;
        for (const dim of [false, true]) {
            context.fillStyle = dim ? palette.muted : palette.onColor;
            for (const label of this.labels) {
                if (label.dim === dim)
                    context.fillText(shorten(context, label.text, label.room * 1.08), label.x, label.y);
            }
        }
        this.placed = [];
        this.labels = [];
    }

    // A step for each pixel in which the value changes, as high as its peak there.
    private paintCounter(
        context: CanvasRenderingContext2D,
        { trace, scale, palette }: Scene,
        track: Track,
        counter: Counter,
        top: number,
    ): void {
        const { count, time, value, least, greatest } = counter;
        const height = laneHeight(track, 0) - 2;
        const ceiling = counter.unit === "percent" ? Math.max(greatest, 100) : greatest;
        const yOf = (amount: number): number => top + 1 + height * (1 - (amount - least) / (ceiling - least || 1));
        const right = Math.min(scale.x(trace.endOf(track)), scale.left + scale.width);
        let i = Math.max(counter.at(scale.from), 0);
        const left = Math.max(Math.floor(scale.x(time[i])), scale.left);
        if (!count || left > right) return;
        const line = new Path2D();
        let y = yOf(value[i]);
        line.moveTo(left, y);
        const stepTo = (x: number, next: number): void => {
            if (next === y) return;
            line.lineTo(x, y);
            line.lineTo(x, (y = next));
        };
        for (let x = left; i < count && x < right; x = Math.max(Math.floor(scale.x(time[i])), x + 1)) {
            const next = firstAfter(time, i + 1, count, scale.time(x + 1));
            stepTo(x, yOf(next === i + 1 ? value[i] : counter.peak(i, next)));
            if (next === count || time[next] > scale.time(x + 2)) stepTo(x + 1, yOf(value[next - 1]));
            i = next;
        }
        line.lineTo(right, y);
        const ink = palette.inkOfHash(hashOf(track.name));
        context.strokeStyle = css(ink);
        context.lineWidth = 1;
        context.stroke(line);
        line.lineTo(right, yOf(0));
        line.lineTo(left, yOf(0));
        context.fillStyle = css(faded(ink));
        context.fill(line);
    }
}

// For a counter's label.
export function peakText(counter: Counter): string {
    return `max ${quantity(counter.greatest, counter.unit)}`;
}

// The strip above the timeline: how busy the whole trace is, and which part of it is in view.
import { App } from "../app";
import { div, drag, Surface } from "../dom";
import { firstAfter } from "../model/lane";
import { Trace, TrackKind } from "../model/trace";
import { Span } from "../state";
import { drawLoss } from "./overlays";
import { Scale } from "./paint";

const HEIGHT = 38;
const BARS = 400;
const GRIP = 6;

// The system's load if that is all there is, and otherwise how many events begin in each bar.
function activity(trace: Trace, [from, to]: Span): number[] {
    const edge = (bar: number): number => from + ((to - from) * bar) / BARS;
    const bars = new Array<number>(BARS).fill(0);
    for (const { lanes } of trace.tracksOf(TrackKind.Cpu, TrackKind.Slices, TrackKind.Samples, TrackKind.Async)) {
        const [{ start, count }] = lanes;
        for (let bar = 0, index = firstAfter(start, 0, count, from - 1); bar < BARS && index < count; bar++) {
            const next = firstAfter(start, index, count, edge(bar + 1));
            bars[bar] += next - index;
            index = next;
        }
    }
    const counter = (trace.tracks.get("CPU load") ?? trace.tracksOf(TrackKind.Counter)[0])?.counter;
    if (!counter || bars.some((height) => height)) return bars;
    return bars.map((_, bar) => (edge(bar) > trace.facts.to ? 0 : (counter.value[counter.at(edge(bar))] ?? 0)));
}

export class Overview {
    private readonly surface = new Surface();
    readonly element = div("overview", this.surface.canvas);
    private bars: number[] = [];
    private key = "";

    constructor(private readonly app: App) {
        app.onChange(() => this.draw());
        this.element.onmousedown = (event) => this.press(event);
        this.element.ondblclick = () => app.set({ view: null });
    }

    private get scale(): Scale {
        return new Scale(...this.app.whole, 0, this.element.clientWidth);
    }

    private draw(): void {
        const { trace, palette, whole, view, state } = this.app;
        const { scale } = this;
        const key = `${trace.revision} ${whole}`;
        if (key !== this.key) [this.key, this.bars] = [key, activity(trace, whole)];
        const context = this.surface.begin(scale.width, HEIGHT);
        // One spike must not flatten the rest.
        const tallest = 1.2 * [...this.bars].sort((a, b) => b - a)[BARS / 50] || Math.max(...this.bars) || 1;
        context.fillStyle = palette.accent;
        context.globalAlpha = 0.5;
        context.beginPath();
        context.moveTo(0, HEIGHT);
        this.bars.forEach((height, bar) => {
            for (const side of [bar, bar + 1])
                context.lineTo((scale.width * side) / BARS, HEIGHT - (HEIGHT - 6) * Math.min(height / tallest, 1));
        });
        context.lineTo(scale.width, HEIGHT);
        context.fill();
        drawLoss(context, { trace, palette, scale, marked: null }, trace.tracksOf(TrackKind.Loss), 0, HEIGHT);

        const [left, right] = view.map((time) => scale.x(time));
        context.fillStyle = palette.background;
        context.globalAlpha = 0.7;
        context.fillRect(0, 0, left, HEIGHT);
        context.fillRect(right, 0, scale.width - right, HEIGHT);
        context.globalAlpha = 1;
        context.fillStyle = palette.muted;
        for (const x of [left, right - 2]) context.fillRect(x, 0, 2, HEIGHT);
        context.fillStyle = palette.accent;
        if (state.range)
            context.fillRect(
                scale.x(state.range[0]),
                0,
                Math.max((state.range[1] - state.range[0]) / scale.perPixel, 2),
                3,
            );
    }

    // An edge of the view is resized, its inside is moved, and a drag anywhere else chooses a new one.
    private press(press: MouseEvent): void {
        const { app, scale } = this;
        const timeOf = (event: MouseEvent): number => scale.time(this.surface.pointOf(event)[0]);
        const [from, to] = app.view;
        const pressed = timeOf(press);
        const near = (edge: number): boolean => Math.abs(pressed - edge) < GRIP * scale.perPixel;
        const isNarrow = to - from < 4 * GRIP * scale.perPixel;
        const moves =
            app.state.view &&
            (isNarrow ? near((from + to) / 2) : pressed > from && pressed < to && !near(from) && !near(to));
        const anchor = near(from) ? to : near(to) ? from : pressed;
        drag(
            press,
            (event) => {
                const time = timeOf(event);
                if (moves) app.setView(from + time - pressed, to + time - pressed);
                else
                    app.setView(
                        Math.max(Math.min(anchor, time), scale.from),
                        Math.min(Math.max(anchor, time), scale.to),
                    );
            },
            (moved) => moved || app.setView(pressed - (to - from) / 2, pressed + (to - from) / 2),
        );
    }
}

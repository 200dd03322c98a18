// What `sonde diff --view` found: the differential flame graph beside the table. viewer/diff.c has laid it out.
import { App } from "../app";
import { css, faded } from "../colors";
import { div, element, fill, hideTooltip, shorten, showTooltip, span, Surface } from "../dom";
import { Diff, DiffFrame } from "../source";
import { MOST_ROWS, ROW_HEIGHT } from "./flame";
import { Panel } from "./panels";
import { named } from "./statistics";
import { Table } from "./table";

interface Box {
    frame: DiffFrame;
    x: number;
    width: number;
}

function holds(outer: DiffFrame, inner: DiffFrame): boolean {
    const middle = inner.start + inner.share / 2;
    return outer.depth <= inner.depth && outer.start < middle && middle < outer.start + outer.share;
}

export class DiffPanel implements Panel {
    readonly name = "diff";
    readonly title = "Diff";
    readonly element: HTMLElement;
    boxes: Box[] = [];

    private readonly surface = new Surface();
    private readonly chooser = element("select", { title: "What is compared" });
    private readonly graph = div("graph", this.surface.canvas);
    private readonly table = new Table("changes");
    private zoomed: DiffFrame | undefined;

    constructor(
        private readonly app: App,
        private readonly diff: Diff,
    ) {
        const [before, after] = diff.runs;
        const summary = `Runs: ${before} before, ${after} after. Red grew, blue shrank, and grey is within the noise.`;
        const notes = diff.notes.map((note) => element("p", { className: "hint" }, note));
        fill(this.chooser, ...diff.sections.map(({ title }) => element("option", {}, title)));
        this.element = div(
            "diff",
            div("bar", this.chooser, span("summary", summary)),
            div("content split", this.graph, div("side", this.table.element, ...notes)),
        );
        this.chooser.onchange = () => {
            this.zoomed = undefined;
            this.chooser.blur();
            app.changed();
        };
        const { canvas } = this.surface;
        canvas.onmouseleave = hideTooltip;
        canvas.onmousemove = (event) => {
            const frame = this.frameAt(event);
            canvas.style.cursor = frame ? "pointer" : "";
            if (frame) showTooltip(event, frame.name, frame.details.slice(1, -1));
            else hideTooltip();
        };
        canvas.onclick = (event) => {
            this.zoomed = this.frameAt(event) ?? this.zoomed;
            this.render();
        };
    }

    choices(): unknown {
        return [this.chooser.selectedIndex, this.app.state.search, this.app.state.focus, window.innerWidth];
    }

    render(): void {
        const { unit, rows, frames } = this.diff.sections[this.chooser.selectedIndex];
        const columns = [{ title: "Before", unit }, { title: "After", unit }, { title: "Change" }, { title: "Name" }];
        this.table.show(named(this.app, columns, rows, 3));
        this.graph.hidden = !frames.length;
        this.place(frames, this.graph.clientWidth - 20);
        if (frames.length) this.draw(this.graph.clientWidth - 20);
    }

    private place(frames: DiffFrame[], width: number): void {
        const zoomed = this.zoomed ?? frames[0];
        this.boxes = frames.flatMap((frame) => {
            if (holds(frame, zoomed)) return { frame, x: 0, width };
            const scale = width / zoomed.share;
            const isShown = holds(zoomed, frame) && frame.share * scale >= 0.7 && frame.depth < MOST_ROWS;
            return isShown ? { frame, x: (frame.start - zoomed.start) * scale, width: frame.share * scale } : [];
        });
    }

    private draw(fullWidth: number): void {
        const { palette, state } = this.app;
        const rows = 1 + this.boxes.reduce((deepest, { frame }) => Math.max(deepest, frame.depth), 0);
        const context = this.surface.begin(fullWidth, rows * ROW_HEIGHT);
        for (const { frame, x, width } of this.boxes) {
            const { name, heat, depth } = frame;
            const y = depth * ROW_HEIGHT;
            const hue = heat > 0 ? palette.bad : palette.runnable;
            const color = heat ? faded(hue, Math.round(110 + 145 * Math.abs(heat))) : faded(palette.neutral, 150);
            const dim = !name.toLowerCase().includes(state.search.toLowerCase());
            context.fillStyle = css(dim ? faded(color) : color);
            context.fillRect(x, y, width - Math.min(width / 3, 1), ROW_HEIGHT - 1);
            context.strokeStyle = palette.text;
            if (name === state.focus) context.strokeRect(x + 0.5, y + 0.5, Math.max(width - 2, 0), ROW_HEIGHT - 2);
            context.fillStyle = dim ? palette.muted : palette.onColor;
            if (width > 24) context.fillText(shorten(context, name, width - 10), x + 5, y + ROW_HEIGHT / 2);
        }
    }

    private frameAt(event: MouseEvent): DiffFrame | undefined {
        const [x, y] = this.surface.pointOf(event);
        const depth = Math.floor(y / ROW_HEIGHT);
        return this.boxes.find((box) => box.frame.depth === depth && x >= box.x && x < box.x + box.width)?.frame;
    }
}

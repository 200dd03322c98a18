// The mouse and the keys on the timeline.
import { clamp, drag, hideTooltip, showTooltip } from "../dom";
import { moment, quantity } from "../format";
import { toggle } from "../state";
import { describe } from "./describe";
import { PIN_WIDTH, RULER_HEIGHT } from "./overlays";
import { Timeline } from "./timeline";

// By position, so that they are under the left hand in any layout: how each zooms, and how it pans.
const HELD_KEYS: Record<string, [zoom: number, pan: number]> = {
    KeyW: [-1, 0],
    KeyS: [1, 0],
    KeyA: [0, -1],
    KeyD: [0, 1],
};

export function isTyping(event: KeyboardEvent): boolean {
    return event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
}

export class TimelineInput {
    private readonly app = this.timeline.app;
    private readonly held = new Set<string>();
    private pointer = 0.5; // Across the tracks, from 0 to 1. Zooming keeps the time under it.
    private moving = false;

    constructor(private readonly timeline: Timeline) {
        const { canvas } = timeline.surface;
        canvas.onmousedown = (event) => this.press(event);
        canvas.onmousemove = (event) => this.hover(event);
        canvas.ondblclick = () => this.zoomToSelection();
        canvas.onmouseleave = hideTooltip;
        canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
        window.addEventListener("keydown", (event) => this.keyDown(event));
        window.addEventListener("keyup", (event) => this.held.delete(event.code));
        window.addEventListener("blur", () => this.held.clear());
    }

    // `zoom` multiplies the length of the view, and `pan` moves it by that share of its length.
    private move(zoom: number, pan: number): void {
        const [from, to] = this.app.view;
        const length = to - from;
        const start = from + length * (this.pointer * (1 - zoom) + pan);
        if (length * zoom >= 20 || zoom >= 1) this.app.setView(start, start + length * zoom);
        hideTooltip();
    }

    private wheel(event: WheelEvent): void {
        const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
        const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
        if (event.ctrlKey || event.metaKey) this.move(Math.exp(clamp(event.deltaY * unit, -60, 60) / 200), 0);
        else if (sideways) this.move(1, ((event.deltaX || event.deltaY) * unit) / this.timeline.scale.width);
        else return;
        event.preventDefault();
    }

    private press(press: MouseEvent): void {
        const { app, timeline } = this;
        const { scale, surface, element } = timeline;
        const [x, y] = surface.pointOf(press);
        const scrolled = element.scrollTop;
        hideTooltip();
        if (x < scale.left) {
            this.pressLabel(x, y);
        } else if (press.shiftKey || y < RULER_HEIGHT) {
            const timeAt = (at: number): number => Math.round(clamp(scale.time(at), scale.from, scale.to));
            drag(
                press,
                (event) => {
                    const [from, to] = [timeAt(x), timeAt(surface.pointOf(event)[0])].sort((a, b) => a - b);
                    app.set({ range: from < to ? [from, to] : null });
                },
                (moved) => moved || app.set({ range: null }),
            );
        } else {
            drag(
                press,
                (event) => {
                    const shift = (press.clientX - event.clientX) * scale.perPixel;
                    app.setView(scale.from + shift, scale.to + shift);
                    element.scrollTop = scrolled + press.clientY - event.clientY;
                },
                (moved) => moved || this.click(x, y),
            );
        }
    }

    private pressLabel(x: number, y: number): void {
        const { app, timeline } = this;
        const row = timeline.rowAt(y)?.row;
        if (row?.track && x >= timeline.scale.left - PIN_WIDTH)
            app.set({ pinned: toggle(app.state.pinned, row.track.key) });
        else if (row && row.open !== null) app.set({ toggled: toggle(app.state.toggled, row.key) });
    }

    private click(x: number, y: number): void {
        const row = this.timeline.rowAt(y)?.row;
        if (row && !row.track) {
            this.pressLabel(0, y);
            return;
        }
        const item = this.timeline.itemAt([x, y]);
        this.timeline.select(item);
        // The other tabs show the selected name in their own way.
        if (item && (!this.app.state.focus || !/^(flame|functions|slices)$/.test(this.app.state.tab)))
            this.app.set({ tab: "details" });
    }

    private hover(event: MouseEvent): void {
        const { app, timeline } = this;
        const { scale, surface } = timeline;
        const [x, y] = surface.pointOf(event);
        this.pointer = clamp((x - scale.left) / scale.width, 0, 1);
        if (event.buttons) return;
        const row = timeline.rowAt(y)?.row;
        if ((row?.key ?? "") !== timeline.hoveredKey) app.changed();
        timeline.hoveredKey = row?.key ?? "";
        const item = timeline.itemAt([x, y]);
        const description = item && describe(app.trace, item);
        const counter = x >= scale.left ? row?.track?.counter : undefined;
        const sample = counter?.at(scale.time(x)) ?? -1;
        surface.canvas.style.cursor =
            y < RULER_HEIGHT ? "col-resize" : item || (row && (!row.track || x < scale.left)) ? "pointer" : "";
        if (description) {
            showTooltip(event, description.title, ...description.facts.slice(0, 8).map((fact) => fact.join(": ")));
        } else if (row && counter && sample >= 0) {
            showTooltip(
                event,
                quantity(counter.value[sample], counter.unit),
                `${row.label} ${row.detail}`,
                `since ${moment(counter.time[sample] - app.trace.facts.start, 1000)}`,
            );
        } else if (row && x < scale.left && row.label.length > 18) {
            showTooltip(event, row.label, row.detail);
        } else {
            hideTooltip();
        }
    }

    private selectedSpan(): [number, number] | null {
        const { selected, trace } = this.app;
        const description = selected && describe(trace, selected);
        return selected && description ? [selected.start, Math.max(description.end, selected.start + 1)] : null;
    }

    private zoomToSelection(): void {
        const span = this.selectedSpan() ?? this.app.state.range;
        const margin = span ? (span[1] - span[0]) / 8 : 0;
        if (span) this.app.setView(span[0] - margin, span[1] + margin);
    }

    private readonly actions: Record<string, () => void> = {
        f: () => this.zoomToSelection(),
        m: () => this.app.set({ range: this.selectedSpan() }),
        "0": () => this.app.set({ view: null }),
        ",": () => this.timeline.stepInLane(-1),
        ".": () => this.timeline.stepInLane(1),
        ArrowLeft: () => this.timeline.stepInLane(-1),
        ArrowRight: () => this.timeline.stepInLane(1),
        n: () => this.timeline.stepToMarked(1),
        N: () => this.timeline.stepToMarked(-1),
        Escape: () => {
            const { app } = this;
            if (app.selected || app.state.focus || app.state.search) app.set({ search: "" });
            else app.set({ range: null });
            app.select(null);
        },
    };

    private keyDown(event: KeyboardEvent): void {
        if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
            return;
        if (event.code in HELD_KEYS && !event.repeat) {
            this.held.add(event.code);
            if (this.moving) return;
            // Even the shortest press is a step.
            this.glide(performance.now() - 60);
        } else if (event.key in this.actions) {
            this.actions[event.key]();
            event.preventDefault();
        }
    }

    // By time and not by frame or key repeat, so that it is as fast on every machine.
    private glide(since: number): void {
        const now = performance.now();
        const seconds = Math.min(now - since, 100) / 1000;
        const [zoom, pan] = [0, 1].map((axis) => [...this.held].reduce((sum, code) => sum + HELD_KEYS[code][axis], 0));
        this.moving = this.held.size > 0;
        if (!this.moving) return;
        this.move(Math.exp(4 * zoom * seconds), 1.2 * pan * seconds);
        requestAnimationFrame(() => this.glide(now));
    }
}

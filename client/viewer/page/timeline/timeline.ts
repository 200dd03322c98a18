// The timeline: one canvas that stays put while an empty column behind it scrolls.
import { App } from "../app";
import { clamp, div, emptyView, fill, Surface } from "../dom";
import { Item, itemAt, Track, TrackKind } from "../model/trace";
import { describe, Place } from "./describe";
import { laneHeight, laneTop, Layout, Row } from "./layout";
import { Direction, neighbour, nextMarked } from "./navigate";
import { drawArrow, drawLabel, drawLoss, drawRange, drawRuler, Point, RULER_HEIGHT } from "./overlays";
import { Painter, Scale, Scene } from "./paint";

const LABEL_WIDTH = 250;
const PICK_PIXELS = 3;

// The pinned rows, and the rest.
interface Section {
    rows: Row[];
    offset: number; // Where the first row's top is.
    top: number;
    bottom: number;
}

export class Timeline {
    readonly surface = new Surface();
    private readonly spacer = div("spacer");
    private readonly notice = div("notice");
    readonly element = div("timeline", div("sheet", this.surface.canvas, this.notice), this.spacer);
    hoveredKey = "";

    private readonly painter = new Painter();
    private layout = new Layout(this.app.trace);
    private layoutKey = "";

    constructor(readonly app: App) {
        app.onChange(() => this.draw());
        this.element.onscroll = () => app.changed();
    }

    get scale(): Scale {
        return new Scale(...this.app.view, LABEL_WIDTH, Math.max(this.element.clientWidth - LABEL_WIDTH, 10));
    }

    draw(): void {
        const { trace, palette, marked, state } = this.app;
        const height = this.element.clientHeight;
        const sections = this.sections();
        const context = this.surface.begin(this.element.clientWidth, height);
        const scene: Scene = { trace, palette, scale: this.scale, marked };
        const losses = trace.tracksOf(TrackKind.Loss);
        drawRuler(context, scene, height);
        for (const { rows, offset, top, bottom } of sections) {
            const visible = rows.filter((row) => offset + row.top + row.height > top && offset + row.top < bottom);
            context.save();
            context.beginPath();
            context.rect(0, top, this.surface.width, bottom - top);
            context.clip();
            for (const row of visible) {
                const pin = state.pinned.includes(row.track?.key ?? "")
                    ? "pinned"
                    : row.track && row.key === this.hoveredKey
                      ? "offered"
                      : "none";
                drawLabel(context, scene, row, offset + row.top, top, pin);
            }
            if (visible.length) this.painter.paint(context, scene, visible, offset, top, bottom);
            for (const row of visible) {
                const own = losses.filter(({ device }) => device && device === row.track?.device);
                drawLoss(context, scene, own, offset + row.top, offset + row.top + row.height);
            }
            context.restore();
        }
        context.fillStyle = palette.accent;
        if (this.layout.pinned.length) context.fillRect(0, sections[0].bottom - 1, this.surface.width, 1);
        if (!trace.devices.size) drawLoss(context, scene, losses, RULER_HEIGHT, height);
        if (state.range) drawRange(context, scene, state.range, height);
        this.drawSelection(context, scene);
    }

    rowAt(y: number): { row: Row; top: number } | null {
        const section = this.sections().find(({ top, bottom }) => y >= top && y < bottom);
        const row = section?.rows.find(({ top, height }) => y < section.offset + top + height);
        return section && row ? { row, top: section.offset + row.top } : null;
    }

    itemAt([x, y]: Point): Item | null {
        const { scale } = this;
        const { row, top } = this.rowAt(y) ?? {};
        const track = row?.track;
        if (!row || top === undefined || !track?.lanes.length || x < scale.left) return null;
        let depth = 0;
        while (depth + 1 < row.lanes && top + laneTop(track, depth + 1) <= y) depth++;
        const index = track.lanes[depth].at(scale.time(x), PICK_PIXELS * scale.perPixel);
        return index < 0 ? null : itemAt(track, depth, index);
    }

    // The middle of a lane, even if that is out of sight; null if it is not laid out.
    yOf(track: Track | undefined, lane: number): number | null {
        for (const { rows, offset } of this.sections()) {
            const row = track && rows.find((candidate) => candidate.track === track);
            if (row && lane < row.lanes) return offset + row.top + laneTop(track, lane) + laneHeight(track, lane) / 2;
        }
        return null;
    }

    select(item: Item | null): void {
        this.app.select(item, (item && describe(this.app.trace, item)?.name) ?? "");
    }

    // Selects it, and brings it into view.
    show(item: Item): void {
        const { app } = this;
        this.select(item);
        app.set({ toggled: this.layout.revealing(item.track, item.lane, app.state.toggled) });
        const [from, to] = app.view;
        if (item.start < from || item.start > to)
            app.setView(item.start - (to - from) / 3, item.start + ((to - from) * 2) / 3);
        const y = this.yOf(item.track, item.lane) ?? 0;
        const { top, bottom } = this.sections()[1];
        if (!app.state.pinned.includes(item.track.key) && (y < top + 10 || y > bottom - 10))
            this.element.scrollTop += y - (top + bottom) / 2;
    }

    stepInLane(direction: Direction): void {
        const next = this.app.selected && neighbour(this.app.selected, direction);
        if (next) this.show(next);
    }

    // To the next match of the search or, without one, to the next event with the selected name. It wraps around.
    stepToMarked(direction: Direction): void {
        const { trace, marked, selected, view } = this.app;
        const from = selected?.start ?? (direction > 0 ? view[0] - 1 : view[1]);
        const next =
            marked &&
            (nextMarked(trace, marked, from, direction) ?? nextMarked(trace, marked, -direction * Infinity, direction));
        if (next) this.show(next);
    }

    private sections(): Section[] {
        const { trace, state, isRecording } = this.app;
        const key = JSON.stringify([trace.revision, state.pinned, state.toggled, isRecording]);
        if (key !== this.layoutKey) {
            this.layoutKey = key;
            if (this.layout.trace !== trace) this.layout = new Layout(trace);
            this.layout.update(state);
            fill(
                this.notice,
                !trace.tracks.size &&
                    (isRecording
                        ? emptyView("Waiting for the first events…")
                        : emptyView(
                              "This trace has nothing to put on a timeline.",
                              "--stats, --sched, --cpu or --sections",
                          )),
            );
        }
        const { rows, pinned, height, pinnedHeight } = this.layout;
        const room = this.element.clientHeight;
        const split = RULER_HEIGHT + Math.min(pinnedHeight, Math.floor(room / 2));
        this.spacer.style.height = `${Math.max(split + height + 40 - room, 0)}px`;
        return [
            { rows: pinned, offset: RULER_HEIGHT, top: RULER_HEIGHT, bottom: split },
            { rows, offset: split - Math.round(this.element.scrollTop), top: split, bottom: room },
        ];
    }

    // On its own slice, or its thread's states, or else the CPU that ran it.
    private pointOf({ itid, time, item }: Place, scale: Scale): Point | null {
        const { trace } = this.app;
        const cpu = trace.tracksOf(TrackKind.Cpu).find(({ lanes: [lane] }) => lane.key[lane.at(time, 0)] === itid);
        const y =
            (item ? this.yOf(item.track, item.lane) : null) ??
            (this.app.selected?.track.kind === TrackKind.Cpu ? this.yOf(cpu, 0) : null) ??
            this.yOf(trace.trackOfThread(TrackKind.State, itid), 0) ??
            this.yOf(cpu, 0);
        return y === null ? null : [clamp(scale.x(time), -1e4, 1e4), y];
    }

    private drawSelection(context: CanvasRenderingContext2D, { trace, palette, scale }: Scene): void {
        const item = this.app.selected;
        const description = item && describe(trace, item);
        if (!item || !description) return;
        context.save();
        context.beginPath();
        context.rect(scale.left, RULER_HEIGHT, scale.width, this.surface.height);
        context.clip();
        const y = this.yOf(item.track, item.lane);
        const [left, right] = [item.start, description.end].map((time) =>
            clamp(scale.x(time), 0, this.surface.width + 9),
        );
        const height = laneHeight(item.track, item.lane);
        context.strokeStyle = palette.text;
        context.lineWidth = 2;
        if (y !== null) context.strokeRect(left - 0.5, y - height / 2 - 0.5, Math.max(right - left, 2), height);
        const { arrow } = description;
        const [from, to] = arrow ? [this.pointOf(arrow.from, scale), this.pointOf(arrow.to, scale)] : [];
        // An end whose track is closed is at the bottom edge.
        const hidden = (place: Place): Point => [clamp(scale.x(place.time), -1e4, 1e4), this.surface.height];
        if (arrow) drawArrow(context, palette.text, from ?? hidden(arrow.from), to ?? hidden(arrow.to));
        context.restore();
    }
}

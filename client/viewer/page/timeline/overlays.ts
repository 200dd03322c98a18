// What is drawn around and over the tracks: the ruler, labels, loss, the range, the selection and its arrow.
import { BOLD_FONT, clamp, FONT, shorten, SMALL_FONT } from "../dom";
import { duration, moment } from "../format";
import { Track, TrackKind } from "../model/trace";
import { Span } from "../state";
import { Row } from "./layout";
import { peakText, Scene } from "./paint";

type Context = CanvasRenderingContext2D;

export const RULER_HEIGHT = 24;
export const PIN_WIDTH = 22;

// Round times that are some 110 pixels apart, counted from the trace's start.
export function drawRuler(context: Context, { trace, palette, scale }: Scene, height: number): void {
    const least = Math.max(110 * scale.perPixel, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const { start } = trace.facts;
    context.font = SMALL_FONT;
    for (let time = Math.ceil((scale.from - start) / step) * step; time + start <= scale.to; time += step) {
        const x = Math.round(scale.x(time + start));
        context.fillStyle = palette.grid;
        context.fillRect(x, 6, 1, height);
        context.fillStyle = palette.muted;
        context.fillText(moment(time, step), x + 5, RULER_HEIGHT / 2 + 1);
    }
    context.fillText(`${duration(scale.to - scale.from)} in view`, 12, RULER_HEIGHT / 2 + 1);
    context.fillStyle = palette.line;
    context.fillRect(0, RULER_HEIGHT - 1, scale.left + scale.width, 1);
    context.fillRect(scale.left - 1, 0, 1, height);
}

function drawChevron(context: Context, x: number, y: number, open: boolean): void {
    const corners = open
        ? [
              [-3.5, -2],
              [0, 2],
              [3.5, -2],
          ]
        : [
              [-2, -3.5],
              [2, 0],
              [-2, 3.5],
          ];
    context.beginPath();
    corners.forEach(([dx, dy]) => context.lineTo(x + dx, y + dy));
    context.lineWidth = 1.5;
    context.stroke();
}

function drawPin(context: Context, x: number, y: number): void {
    context.beginPath();
    context.arc(x, y - 2, 3, 0, 2 * Math.PI);
    context.fill();
    context.fillRect(x - 0.5, y, 1, 6);
}

// `top` is the first visible line: the label of a tall track stays in sight.
export function drawLabel(
    context: Context,
    { palette, scale }: Scene,
    row: Row,
    y: number,
    top: number,
    pin: "none" | "offered" | "pinned",
): void {
    const full = scale.left + scale.width;
    const isHeading = !row.track;
    if (isHeading) {
        context.fillStyle = palette.raised;
        context.fillRect(0, y, full, row.height);
    }
    context.fillStyle = isHeading ? palette.line : palette.grid;
    context.fillRect(0, y + row.height - 1, full, 1);
    const line = Math.min(row.height, 26) / 2;
    const middle = row.track?.counter ? y + row.height / 2 : clamp(top + line, y + line, y + row.height - line);
    const indent = row.device ? 20 : isHeading ? 26 : 34;
    context.strokeStyle = palette.muted;
    if (row.open !== null) drawChevron(context, indent - 12, middle, row.open);

    const detail = row.track?.counter && !row.detail ? peakText(row.track.counter) : row.detail;
    const right = scale.left - PIN_WIDTH;
    context.font = SMALL_FONT;
    context.fillStyle = palette.muted;
    const shortDetail = shorten(context, detail, row.device ? 70 : 110);
    const detailWidth = context.measureText(shortDetail).width;
    context.fillText(shortDetail, isHeading ? scale.left + 8 : right - detailWidth, middle);
    context.font = isHeading || row.device ? BOLD_FONT : FONT;
    context.fillStyle = row.track?.kind === TrackKind.Loss || row.device?.trouble ? palette.danger : palette.text;
    const room = isHeading ? (scale.left - indent) * 0.93 : right - indent - detailWidth - 6;
    context.fillText(shorten(context, row.label, room), indent, middle);
    context.fillStyle = pin === "pinned" ? palette.accent : palette.muted;
    if (pin !== "none") drawPin(context, right + PIN_WIDTH / 2, middle);
}

// As a band over all of a device's tracks, since nobody can tell which of them the lost events were for.
export function drawLoss(
    context: Context,
    { palette, scale }: Scene,
    losses: Track[],
    top: number,
    bottom: number,
): void {
    context.fillStyle = palette.danger;
    context.globalAlpha = 0.13;
    const bands = new Path2D();
    for (const { count, start, end } of losses.flatMap((track) => track.lanes)) {
        let covered = scale.left;
        for (let i = 0; i < count && start[i] <= scale.to; i++) {
            if (scale.x(end[i]) < covered) continue;
            const left = Math.max(scale.x(start[i]), covered);
            covered = Math.max(scale.x(Math.min(end[i], scale.to)), left + 2);
            bands.rect(left, top, covered - left, bottom - top);
        }
    }
    context.fill(bands);
    context.globalAlpha = 1;
}

export function drawRange(context: Context, { palette, scale }: Scene, range: Span, height: number): void {
    const right = scale.left + scale.width;
    const [from, to] = range.map((time) => Math.round(clamp(scale.x(time), scale.left - 1, right + 1)));
    context.fillStyle = palette.background;
    context.globalAlpha = 0.55;
    context.fillRect(scale.left, RULER_HEIGHT, Math.max(from - scale.left, 0), height);
    context.fillRect(to, RULER_HEIGHT, right - to, height);
    context.globalAlpha = 1;
    context.fillStyle = palette.accent;
    for (const x of [from, to]) if (x >= scale.left) context.fillRect(x, 0, 1, height);
    context.fillRect(Math.max(from, scale.left), RULER_HEIGHT - 3, to - Math.max(from, scale.left), 3);
    if (to < scale.left || from > right) return;

    const text = duration(range[1] - range[0]);
    context.font = BOLD_FONT;
    const width = context.measureText(text).width + 14;
    const x = clamp((from + to - width) / 2, scale.left, right - width);
    context.fillRect(x, 3, width, RULER_HEIGHT - 4);
    context.fillStyle = palette.background;
    context.fillText(text, x + 7, RULER_HEIGHT / 2 + 1);
}

export type Point = [x: number, y: number];

export function drawArrow(context: Context, color: string, [x0, y0]: Point, [x1, y1]: Point): void {
    context.strokeStyle = context.fillStyle = color;
    context.lineWidth = 1.5;
    context.beginPath();
    context.moveTo(x0, y0);
    context.bezierCurveTo(x0 + 24, y0, x1 - 36, y1, x1 - 6, y1);
    context.stroke();
    context.beginPath();
    context.arc(x0, y0, 3, 0, 2 * Math.PI);
    context.moveTo(x1, y1);
    context.lineTo(x1 - 8, y1 - 4);
    context.lineTo(x1 - 8, y1 + 4);
    context.fill();
}

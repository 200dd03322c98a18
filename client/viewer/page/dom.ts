// The page is built from nodes, never from markup, so a name from a trace can only ever be text.

export type Child = Node | string | null | false;

export function element<K extends keyof HTMLElementTagNameMap>(
    tag: K,
    properties: Partial<HTMLElementTagNameMap[K]> = {},
    ...children: Child[]
): HTMLElementTagNameMap[K] {
    const made = Object.assign(document.createElement(tag), properties);
    fill(made, ...children);
    return made;
}

export function fill(parent: HTMLElement, ...children: Child[]): void {
    parent.replaceChildren(...children.filter((child): child is Node | string => child !== null && child !== false));
}

export function div(className: string, ...children: Child[]): HTMLDivElement {
    return element("div", { className }, ...children);
}

export function span(className: string, ...children: Child[]): HTMLSpanElement {
    return element("span", { className }, ...children);
}

export function button(label: string, title: string, onclick: () => void): HTMLButtonElement {
    return element("button", { title, onclick }, label);
}

// What stands in for a view that has no data: why, and which flag of `sonde record` gives it some.
export function emptyView(text: string, flag?: string): HTMLElement {
    return div(
        "empty",
        element("p", {}, text),
        flag !== undefined && element("p", {}, element("code", {}, `sonde record ${flag}`), " records that."),
    );
}

export function clamp(value: number, least: number, most: number): number {
    return Math.max(least, Math.min(value, most));
}

export const FONT = "12px Inter, system-ui, sans-serif";
export const SMALL_FONT = "11px Inter, system-ui, sans-serif";
export const BOLD_FONT = `600 ${FONT}`;

// A canvas that is drawn on in CSS pixels, and is sharp on any screen.
export class Surface {
    readonly canvas = element("canvas");
    readonly context = this.canvas.getContext("2d") as CanvasRenderingContext2D;
    width = 0;
    height = 0;

    begin(width: number, height: number): CanvasRenderingContext2D {
        const scale = window.devicePixelRatio;
        if (width !== this.width || height !== this.height || this.canvas.width !== Math.round(width * scale)) {
            [this.width, this.height] = [width, height];
            [this.canvas.width, this.canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
            Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
        }
        this.context.setTransform(scale, 0, 0, scale, 0, 0);
        this.context.clearRect(0, 0, width, height);
        this.context.textBaseline = "middle";
        this.context.font = FONT;
        // Without ligatures, which would turn 0x10 into a product.
        Object.assign(this.context, { textRendering: "optimizeSpeed" });
        return this.context;
    }

    pointOf(event: MouseEvent): [number, number] {
        const box = this.canvas.getBoundingClientRect();
        return [event.clientX - box.left, event.clientY - box.top];
    }
}

const characterWidths = new Map<number, number>();

// Measuring whole texts would cost more than all the drawing. The widths are FONT's, which is never too narrow.
export function shorten(context: CanvasRenderingContext2D, text: string, room: number): string {
    let used = 0;
    let fits = 0;
    for (let i = 0; i < text.length; i++) {
        const code = text.charCodeAt(i);
        let width = characterWidths.get(code);
        if (width === undefined) {
            const font = context.font;
            context.font = FONT;
            characterWidths.set(code, (width = context.measureText(text[i]).width));
            context.font = font;
        }
        used += width;
        if (used > room) return fits ? `${text.slice(0, fits)}…` : "";
        if (used <= room - 10) fits = i + 1;
    }
    return text;
}

// Follows the pointer from a press to its release, also outside the window.
export function drag(press: MouseEvent, move: (event: MouseEvent) => void, end?: (moved: boolean) => void): void {
    let moved = false;
    const onMove = (event: MouseEvent): void => {
        moved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > 3;
        if (moved) move(event);
    };
    window.addEventListener("mousemove", onMove);
    window.addEventListener(
        "mouseup",
        () => {
            window.removeEventListener("mousemove", onMove);
            end?.(moved);
        },
        { once: true },
    );
    press.preventDefault();
    (document.activeElement as HTMLElement | null)?.blur();
}

const tooltip = div("tooltip");

export function showTooltip(event: MouseEvent, title: string, ...lines: string[]): void {
    fill(tooltip, element("b", {}, title), ...lines.map((line) => div("", line)));
    document.body.append(tooltip);
    const left = Math.min(event.clientX + 14, window.innerWidth - tooltip.offsetWidth - 8);
    const below = event.clientY + 18 + tooltip.offsetHeight < window.innerHeight;
    const top = below ? event.clientY + 18 : event.clientY - tooltip.offsetHeight - 8;
    Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
}

export function hideTooltip(): void {
    tooltip.remove();
}

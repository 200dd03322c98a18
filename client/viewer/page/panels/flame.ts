// The flame graph, with callers on top. Bottom-up, it starts from where the weight is and goes back to the callers.
import { App } from "../app";
import { css, faded } from "../colors";
import { button, div, fill, hideTooltip, shorten, showTooltip, span, Surface } from "../dom";
import { quantity } from "../format";
import { callTree, functionName, moduleName, TreeNode } from "../model/profile";
import { sourceLink } from "./details";
import { Panel } from "./panels";
import { ProfileBar } from "./profile_bar";

export const ROW_HEIGHT = 19;
export const MOST_ROWS = 400;

export interface Box {
    node: TreeNode;
    path: number[]; // The functions from the root to it.
    x: number;
    width: number;
}

export class FlamePanel implements Panel {
    readonly name = "flame";
    readonly title = "Flame graph";
    readonly surface = new Surface();
    boxes: Box[] = [];

    private readonly directions = [false, true].map((bottomUp) =>
        button(bottomUp ? "Bottom-up" : "Top-down", "", () => {
            this.zoom = [];
            this.app.set({ bottomUp });
        }),
    );
    private readonly matches = span("matches");
    private readonly bar = new ProfileBar(this.app, div("segments", ...this.directions), this.matches);
    private readonly content = div("content");
    readonly element = div("flame", this.bar.element, this.content);
    private root: TreeNode | null = null;
    private zoom: number[] = []; // As a path, which stays valid when the tree is built anew.
    private chosen: TreeNode | null = null;
    private trace = this.app.trace; // Whose functions those name.

    constructor(private readonly app: App) {
        const { canvas } = this.surface;
        canvas.onmousemove = (event) => this.hover(event);
        canvas.onmouseleave = hideTooltip;
        canvas.onclick = (event) => this.click(this.boxAt(event));
    }

    choices(): unknown {
        const { range, bottomUp, search, focus } = this.app.state;
        return [range, bottomUp, search, focus, this.app.metric, window.innerWidth];
    }

    render(): void {
        const { trace, state } = this.app;
        if (trace !== this.trace) {
            this.trace = trace;
            this.root = this.chosen = null;
            this.zoom = [];
            this.boxes = [];
        }
        this.directions.forEach((choice, index) =>
            choice.classList.toggle("active", Boolean(index) === state.bottomUp),
        );
        void this.bar.load(this.content, (profile) => {
            this.root = callTree(trace, profile, state.bottomUp);
            if (!this.surface.canvas.isConnected) fill(this.content, this.surface.canvas);
            this.draw();
        });
    }

    private nameOf({ node, path }: Box): string {
        return path.length ? functionName(this.app.trace, node.function) : "all";
    }

    private isMarked(node: TreeNode): boolean {
        return this.app.marked?.[this.app.trace.stacks.functions[node.function]?.name] ?? false;
    }

    // What lies under a match counts once.
    private markedWeight(node: TreeNode): number {
        return this.isMarked(node)
            ? node.total
            : [...node.children.values()].reduce((sum, child) => sum + this.markedWeight(child), 0);
    }

    private place(node: TreeNode, path: number[], x: number, width: number): void {
        this.boxes.push({ node, path, x, width });
        const zoomed = path.length < this.zoom.length ? node.children.get(this.zoom[path.length]) : undefined;
        if (zoomed) {
            this.place(zoomed, [...path, zoomed.function], x, width);
            return;
        }
        this.zoom.length = Math.min(this.zoom.length, path.length);
        for (const child of [...node.children.values()].sort((a, b) => b.total - a.total)) {
            const share = (width * child.total) / node.total;
            if (share < 0.7 || path.length >= MOST_ROWS) break;
            this.place(child, [...path, child.function], x, share);
            x += share;
        }
    }

    private draw(): void {
        const { trace, palette, marked, metric, state } = this.app;
        const { root } = this;
        if (!root) return;
        const width = this.content.clientWidth - 20;
        this.boxes = [];
        this.place(root, [], 0, width);
        const rows = 1 + this.boxes.reduce((deepest, { path }) => Math.max(deepest, path.length), 0);
        const context = this.surface.begin(width, rows * ROW_HEIGHT);
        for (const box of this.boxes) {
            const y = box.path.length * ROW_HEIGHT;
            const name = trace.stacks.functions[box.node.function]?.name;
            const color = name === undefined ? palette.neutral : palette.ofHash(trace.hashes[name]);
            // A search picks out its matches. A selected function only stands out, so the graph stays readable.
            const dim = state.search ? !this.isMarked(box.node) : box.path.length < this.zoom.length;
            context.fillStyle = css(dim ? faded(color) : color);
            context.fillRect(box.x, y, box.width - Math.min(box.width / 3, 1), ROW_HEIGHT - 1);
            context.strokeStyle = palette.text;
            context.lineWidth = 1.5;
            if (!state.search && this.isMarked(box.node))
                context.strokeRect(box.x + 0.75, y + 0.75, Math.max(box.width - 2.5, 0), ROW_HEIGHT - 2.5);
            context.fillStyle = dim ? palette.muted : palette.onColor;
            if (box.width > 24)
                context.fillText(shorten(context, this.nameOf(box), box.width - 10), box.x + 5, y + ROW_HEIGHT / 2);
        }
        const weight = marked ? this.markedWeight(root) : 0;
        const share = quantity((100 * weight) / root.total, "percent");
        fill(
            this.matches,
            marked && `${state.search ? "Matches" : state.focus}: ${quantity(weight, metric.unit)}, ${share} `,
            this.chosen &&
                functionName(trace, this.chosen.function) === state.focus &&
                sourceLink(this.app, this.chosen.frame),
        );
    }

    private boxAt(event: MouseEvent): Box | undefined {
        const [x, y] = this.surface.pointOf(event);
        return this.boxes.find(
            (box) => box.path.length === Math.floor(y / ROW_HEIGHT) && x >= box.x && x < box.x + box.width,
        );
    }

    private hover(event: MouseEvent): void {
        const { trace, metric } = this.app;
        const box = this.boxAt(event);
        this.surface.canvas.style.cursor = box ? "pointer" : "";
        if (!box || !this.root) {
            hideTooltip();
            return;
        }
        const { total } = this.root;
        const amount = (weight: number): string =>
            `${quantity(weight, metric.unit)} (${quantity((100 * weight) / total, "percent")})`;
        const frame = trace.stacks.frames[box.node.frame];
        showTooltip(
            event,
            this.nameOf(box),
            `Total: ${amount(box.node.total)}`,
            `Self: ${amount(box.node.self)}`,
            moduleName(trace, box.node.function),
            frame?.file ? `${trace.text(frame.file)}:${frame.line}` : "",
        );
    }

    // Zooms to it, and selects its function. The top row leads back out.
    private click(box: Box | undefined): void {
        if (!box) return;
        this.zoom = [...box.path];
        this.chosen = box.node;
        this.app.select(null, box.path.length ? this.nameOf(box) : "");
        this.draw();
    }
}

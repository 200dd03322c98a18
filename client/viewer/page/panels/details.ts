// All about the selected event.
import { App } from "../app";
import { button, div, element, emptyView, fill, span } from "../dom";
import { functionName, moduleName } from "../model/profile";
import { NONE } from "../model/trace";
import { describe } from "../timeline/describe";
import { Timeline } from "../timeline/timeline";
import { Panel } from "./panels";

// Opens the user's editor there. Null for a frame without a source line.
export function sourceLink(app: App, frameId: number): HTMLElement | null {
    const frame = app.trace.stacks.frames[frameId];
    if (!frame?.file) return null;
    const file = app.trace.text(frame.file);
    const label = `${file.replace(/.*\//, "")}:${frame.line}`;
    // Any other path could become a part of the link's host.
    if (!/^\/[^/]/.test(file)) return element("span", { title: file }, label);
    return element("a", { href: app.editorLink(file, frame.line), title: file, rel: "noreferrer" }, label);
}

export class DetailsPanel implements Panel {
    readonly name = "details";
    readonly title = "Details";
    readonly element = div("details");

    constructor(
        private readonly app: App,
        private readonly timeline: Timeline,
    ) {}

    choices(): unknown {
        const item = this.app.selected;
        return item && [item.track.key, item.lane, item.row, this.app.editor];
    }

    render(): void {
        const { trace, selected } = this.app;
        const description = selected && describe(trace, selected);
        if (!description) {
            fill(
                this.element,
                emptyView("Click an event for its details. Drag with Shift, or in the ruler, to choose a range."),
            );
            return;
        }
        const { title, facts, stack, arrow } = description;
        const other = [arrow?.from.item, arrow?.to.item].find((item) => item && item.row !== selected.row);
        fill(
            this.element,
            element(
                "section",
                {},
                element("h2", {}, title),
                element(
                    "dl",
                    {},
                    ...facts.flatMap(([label, value]) => [element("dt", {}, label), element("dd", {}, value)]),
                ),
                div(
                    "actions",
                    button("‹ Previous", "In this lane (,)", () => this.timeline.stepInLane(-1)),
                    button("Next ›", "In this lane (.)", () => this.timeline.stepInLane(1)),
                    other !== undefined && button("Other end", "Of this binder call", () => this.timeline.show(other)),
                ),
            ),
            stack !== NONE && this.stackSection(stack),
        );
    }

    private stackSection(stack: number): HTMLElement {
        const { app } = this;
        const { stacks } = app.trace;
        const path = stacks.path(stack).reverse();
        const lines = path.map((node) => {
            const id = stacks.frameOf(node).function;
            return div(
                "frame",
                span("function", functionName(app.trace, id)),
                sourceLink(app, stacks.nodeFrames[node]),
                span("module", moduleName(app.trace, id)),
            );
        });
        const hasLines = path.some((node) => stacks.frameOf(node).file);
        return element(
            "section",
            { className: "stack" },
            element("h2", {}, "Stack"),
            ...lines,
            !hasLines && element("p", { className: "hint" }, "--symbols DIR adds source files and lines."),
        );
    }
}

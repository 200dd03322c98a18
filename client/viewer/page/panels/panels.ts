// The tabs below the timeline.
import { App } from "../app";
import { button, clamp, div, drag, fill, span } from "../dom";
import { duration, moment } from "../format";

// While a recording grows, figures that change ten times a second could not be read.
const LIVE_PERIOD_MS = 1000;

export interface Panel {
    readonly name: string; // In the URL.
    readonly title: string;
    readonly element: HTMLElement;
    // What it shows depends on this and on the trace. It is rendered when either has changed.
    choices(): unknown;
    render(): void;
}

export class Panels {
    private readonly tabs = this.panels.map((panel) =>
        button(panel.title, "", () => this.app.set({ tab: panel.name })),
    );
    private readonly chips = div("chips");
    private readonly body = div("body");
    private readonly grip = div("grip");
    readonly element = div("panels", this.grip, div("tabs", ...this.tabs, this.chips), this.body);
    private shown = { choices: "", chips: "", revision: -1, at: 0 };

    constructor(
        private readonly app: App,
        private readonly panels: Panel[],
    ) {
        app.onChange(() => this.update());
        this.grip.onmousedown = (press) =>
            drag(press, (event) => {
                const height = clamp(window.innerHeight - event.clientY, 36, window.innerHeight - 140);
                this.element.style.height = `${height}px`;
                app.changed();
            });
    }

    private update(): void {
        const { app, shown } = this;
        const asked = this.panels.find(({ name }) => name === "diff" || name === "rules");
        const usual = asked?.name ?? (app.metric.recorded ? "flame" : "details");
        const panel = this.panels.find(({ name }) => name === (app.state.tab || usual)) ?? this.panels[0];
        this.tabs.forEach((tab, index) => tab.classList.toggle("active", this.panels[index] === panel));
        if (this.body.firstChild !== panel.element) fill(this.body, panel.element);
        this.updateChips();
        const choices = JSON.stringify([panel.name, panel.choices(), app.palette.dark]);
        const isStale =
            shown.revision !== app.trace.revision &&
            (!app.isRecording || performance.now() - shown.at > LIVE_PERIOD_MS);
        if (choices === shown.choices && !isStale) return;
        Object.assign(shown, { choices, revision: app.trace.revision, at: performance.now() });
        panel.render();
    }

    // What limits or marks every view, each with a way to drop it.
    private updateChips(): void {
        const { app } = this;
        const { range, focus } = app.state;
        const key = JSON.stringify([range, focus]);
        if (key === this.shown.chips) return;
        this.shown.chips = key;
        const [from, to] = (range ?? []).map((time) => moment(time - app.trace.facts.start));
        const flags = span("flags", `--from ${from} --to ${to}`);
        flags.title = "The same range, for the command line";
        fill(
            this.chips,
            focus !== "" &&
                div(
                    "chip focus",
                    span("", focus),
                    button("×", "Select nothing", () => app.select(null)),
                ),
            range &&
                div(
                    "chip range",
                    span("", duration(range[1] - range[0])),
                    flags,
                    button("×", "Use the whole trace", () => app.set({ range: null })),
                ),
        );
    }
}

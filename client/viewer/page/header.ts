// The top bar: the trace's name, a recording's controls, the search, and the help.
import { App } from "./app";
import { button, div, element, fill, span } from "./dom";
import { duration, quantity } from "./format";
import { isTyping } from "./timeline/input";
import { countMarked } from "./timeline/navigate";
import { Timeline } from "./timeline/timeline";

const HELP: [keys: string, meaning: string][] = [
    ["W  S", "Zoom in and out, as Ctrl+wheel does"],
    ["A  D", "Pan, as dragging does"],
    ["0", "Show everything; while recording, follow the newest"],
    ["Shift+drag", "Choose a range, as dragging in the ruler does"],
    ["F", "Zoom to the selected event, or to the range"],
    ["M", "Make the selected event the range"],
    [",  .", "The previous and the next event in its lane"],
    ["/", "Search; Enter and Shift+Enter go through the matches"],
    ["N  Shift+N", "The next and the previous match, or event of that name"],
    ["Esc", "Drop the selection and the search, and then the range"],
    ["?", "This help"],
];

export class Header {
    private readonly title = span("title");
    private readonly controls = {
        start: this.control("start", "Start", "Begin a new recording, or go on after a pause"),
        pause: this.control("pause", "Pause", "Stop collecting for now; a launched command runs on"),
        stop: this.control("stop", "Stop", "Finish the recording"),
    };
    private readonly status = span("status");
    private readonly follow = button("Follow", "Show the newest events (0)", () => this.app.set({ view: null }));
    private readonly live = div("live", div("segments", ...Object.values(this.controls)), this.follow, this.status);
    private readonly problem = span("warning");
    private readonly search = element("input", { type: "search", placeholder: "Search  /", spellcheck: false });
    private readonly matches = span("matches");
    private readonly health = button("", "How far this trace can be trusted", () => this.app.set({ tab: "health" }));
    private readonly theme = button("◐", "Light or dark", () =>
        this.app.set({ theme: this.app.palette.dark ? "light" : "dark" }),
    );
    private readonly help = this.makeHelp();
    readonly element = element(
        "header",
        {},
        span("brand", "Sonde"),
        this.title,
        this.live,
        this.problem,
        span("gap"),
        this.matches,
        this.search,
        this.health,
        this.theme,
        button("?", "Keys and settings", () => this.help.showModal()),
        this.help,
    );
    private counted = { search: "", revision: -1, at: 0 };

    constructor(
        private readonly app: App,
        timeline: Timeline,
    ) {
        app.onChange(() => this.update());
        this.search.oninput = () => app.set({ search: this.search.value });
        this.search.onkeydown = (event) => {
            if (event.key === "Enter") timeline.stepToMarked(event.shiftKey ? -1 : 1);
            if (event.key === "Escape") this.search.blur();
        };
        window.addEventListener("keydown", (event) => {
            if (isTyping(event) || this.help.open || (event.key !== "/" && event.key !== "?")) return;
            if (event.key === "/") this.search.focus();
            else this.help.showModal();
            event.preventDefault();
        });
    }

    private control(action: "start" | "pause" | "stop", label: string, title: string): HTMLButtonElement {
        return button(
            label,
            title,
            () =>
                void this.app.server
                    ?.control(action)
                    .catch(() => undefined)
                    .then(() => this.app.refresh()),
        );
    }

    private makeHelp(): HTMLDialogElement {
        const editor = element("input", { value: this.app.editor, spellcheck: false, className: "editor-link" });
        editor.onchange = () => {
            this.app.editor = editor.value;
            this.app.changed();
        };
        const dialog: HTMLDialogElement = element(
            "dialog",
            {},
            element("h2", {}, "Keys"),
            element(
                "dl",
                {},
                ...HELP.flatMap(([keys, meaning]) => [
                    element("dt", {}, ...keys.split("  ").map((key) => element("kbd", {}, key))),
                    element("dd", {}, meaning),
                ]),
            ),
            element(
                "p",
                { className: "hint" },
                "A click on a group or a track's name opens and closes it. Its pin keeps it on top.",
            ),
            element("h2", {}, "Source lines open with"),
            editor,
            div(
                "actions",
                Object.assign(
                    button("Close", "", () => dialog.close()),
                    { autofocus: true },
                ),
            ),
        );
        return dialog;
    }

    private update(): void {
        const { trace, state, problem } = this.app;
        const { title, health, from, to } = trace.facts;
        const name = title ?? trace.meta("name") ?? trace.meta("device") ?? "Trace";
        document.title = `${name} · Sonde`;
        fill(this.title, name, span("length", duration(to - from)));
        fill(this.problem, problem);
        if (this.search.value !== state.search) this.search.value = state.search;
        const warnings = health.rows.filter(([severity]) => severity === "warning").length;
        this.health.className = `badge ${warnings ? "bad" : "good"}`;
        this.health.textContent = warnings ? `${warnings} warning${warnings === 1 ? "" : "s"}` : "Nothing lost";
        this.updateLive();
        this.updateMatches();
    }

    private updateLive(): void {
        const { live } = this.app.trace.facts;
        this.live.hidden = !live;
        if (!live) return;
        const { state, delay, lost, message } = live;
        this.live.dataset.state = state;
        this.controls.start.disabled = state !== "paused" && state !== "stopped";
        this.controls.pause.disabled = state !== "recording";
        this.controls.stop.disabled = state === "stopped" || state === "stopping";
        this.follow.hidden = !this.app.isRecording || !this.app.state.view;
        fill(
            this.status,
            span("state", state),
            state === "recording" && delay >= 0 && span("delay", `delay ${duration(delay)}`),
            lost > 0 && span("warning", `${quantity(lost, "count")} lost`),
            state === "stopped" && span("message", message),
        );
    }

    // Counting takes a pass over every event, so a recording gets one a second.
    private updateMatches(): void {
        const {
            trace,
            marked,
            state: { search },
        } = this.app;
        const { counted } = this;
        if (search === counted.search && (trace.revision === counted.revision || performance.now() - counted.at < 1000))
            return;
        this.counted = { search, revision: trace.revision, at: performance.now() };
        const count = search && marked ? countMarked(trace, marked) : -1;
        fill(this.matches, count >= 0 && `${quantity(count, "count")} event${count === 1 ? "" : "s"}`);
    }
}

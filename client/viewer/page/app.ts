// What all views share: the trace, the user's choices, and the news that either has changed.
import { Palette } from "./colors";
import { clamp } from "./dom";
import { Ingest } from "./model/ingest";
import { Profile, profileOfEvents, profileOfPairs } from "./model/profile";
import { Item, Trace } from "./model/trace";
import { Metric, Server, Update } from "./source";
import { saveInUrl, Span, State, stateOfUrl } from "./state";

const SHORTEST_VIEW = 20;
const FOLLOWED_TIME = 10e9;
const DEFAULT_EDITOR = "vscode://file{file}:{line}";

export class App {
    state = stateOfUrl();
    palette = this.applyTheme();
    trace: Trace;
    selected: Item | null = null;
    problem = "";

    private ingest: Ingest;
    private readonly listeners: (() => void)[] = [];
    private frameRequested = false;
    private saveTimer = 0;
    private marks = { key: "", known: 0, values: [] as boolean[] };
    private lastRefresh = Promise.resolve();

    // Without a server, the page was exported.
    constructor(
        readonly server: Server | null,
        first: Update,
    ) {
        this.trace = new Trace(first.facts);
        this.ingest = new Ingest(this.trace);
        this.ingest.apply(first);
        window.addEventListener("resize", () => this.changed());
        window.addEventListener("hashchange", () => this.set(stateOfUrl()));
        matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
            this.set({ theme: this.state.theme }),
        );
    }

    // Listeners run at most once a frame, and decide for themselves whether they have anything to do.
    onChange(listener: () => void): void {
        this.listeners.push(listener);
    }

    changed(): void {
        if (this.frameRequested) return;
        this.frameRequested = true;
        requestAnimationFrame(() => {
            this.frameRequested = false;
            this.listeners.forEach((listener) => listener());
        });
    }

    set(changes: Partial<State>): void {
        this.state = { ...this.state, ...changes };
        if ("theme" in changes) this.palette = this.applyTheme();
        // Browsers limit how often the URL may change.
        clearTimeout(this.saveTimer);
        this.saveTimer = setTimeout(() => saveInUrl(this.state), 150);
        this.changed();
    }

    select(item: Item | null, focus = ""): void {
        this.selected = item;
        this.set({ focus });
    }

    // One at a time, because each continues the last.
    refresh(): Promise<void> {
        return (this.lastRefresh = this.lastRefresh.then(async () => {
            try {
                if (this.server) this.take(await this.server.update());
                this.problem = "";
            } catch (error) {
                this.problem = (error as Error).message;
            }
            this.changed();
        }));
    }

    get isRecording(): boolean {
        return (this.trace.facts.live?.state ?? "stopped") !== "stopped";
    }

    get whole(): Span {
        const { from, to } = this.trace.facts;
        return [from, Math.max(to, from + (this.isRecording ? FOLLOWED_TIME : SHORTEST_VIEW))];
    }

    get view(): Span {
        const [from, to] = this.whole;
        return this.state.view ?? [this.isRecording ? to - FOLLOWED_TIME : from, to];
    }

    // Keeps its length, as far as the trace allows.
    setView(from: number, to: number): void {
        const [first, last] = this.whole;
        const length = clamp(to - from, SHORTEST_VIEW, last - first);
        from = clamp((from + to - length) / 2, first, last - length);
        this.set({ view: length === last - first && !this.isRecording ? null : [from, from + length] });
    }

    // By string id: whether the search, or else the focus, means it. Null if there is neither.
    get marked(): boolean[] | null {
        const { search, focus } = this.state;
        const key = JSON.stringify([search, focus]);
        if (key !== this.marks.key) this.marks = { key, known: 0, values: [] };
        const wanted = search.toLowerCase();
        if (!search && !focus) return null;
        for (const { strings } = this.trace; this.marks.known < strings.length;) {
            const text = strings[this.marks.known++];
            this.marks.values.push(search ? text.toLowerCase().includes(wanted) : text === focus);
        }
        return this.marks.values;
    }

    get metric(): Metric {
        const { metrics } = this.trace.facts;
        return (
            metrics.find(({ name }) => name === this.state.metric) ??
            metrics.find(({ recorded }) => recorded) ??
            metrics[0]
        );
    }

    // An exported page also holds events that only reach into its time.
    get countedRange(): Span | null {
        const { from, start } = this.trace.facts;
        if (this.server || from <= start) return this.state.range;
        const [first, last] = this.state.range ?? [from, Infinity];
        return [Math.max(first, from), last];
    }

    // `ignoresRange`: an exported page has most metrics only for all of its time.
    async profile(): Promise<{ profile: Profile; ignoresRange: boolean }> {
        const { name } = this.metric;
        const { range } = this.state;
        const own = profileOfEvents(this.trace, name, this.countedRange);
        if (own) return { profile: own, ignoresRange: false };
        if (!this.server) {
            const pairs = this.trace.facts.profiles?.[name] ?? [];
            if (typeof pairs === "string") throw new Error(pairs);
            return { profile: profileOfPairs(pairs), ignoresRange: range !== null };
        }
        const { start } = this.trace.facts;
        const pairs = await this.server.profile(name, range && [Math.max(range[0] - start, 0), range[1] - start]);
        await this.refresh();
        return { profile: profileOfPairs(pairs), ignoresRange: false };
    }

    // The choice is the user's and never the trace's or the URL's, so a link leads only where they have said.
    get editor(): string {
        return this.stored("editor") || this.trace.facts.editor || DEFAULT_EDITOR;
    }

    set editor(link: string) {
        this.stored("editor", link);
    }

    editorLink(file: string, line: number): string {
        const path = file.split("/").map(encodeURIComponent).join("/");
        return this.editor
            .split("{file}")
            .join(path)
            .split("{line}")
            .join(String(line || 1));
    }

    private take(update: Update): void {
        if (update.reset) {
            if (update.facts.origin !== this.trace.facts.origin) this.set({ view: null, range: null });
            const revision = this.trace.revision;
            this.trace = new Trace(update.facts);
            this.trace.revision = revision + 1;
            this.ingest = new Ingest(this.trace);
            this.selected = null;
            this.marks.key = "";
        }
        this.ingest.apply(update);
    }

    private applyTheme(): Palette {
        const { theme } = this.state;
        const dark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
        document.documentElement.dataset.theme = dark ? "dark" : "light";
        return new Palette(dark);
    }

    // A browser may refuse storage, above all to a file.
    private stored(name: string, value?: string): string {
        try {
            if (value !== undefined) localStorage.setItem(name, value);
            return localStorage.getItem(name) ?? "";
        } catch {
            return "";
        }
    }
}

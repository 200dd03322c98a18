// The tables of functions and of slices.
import { App } from "../app";
import { div, element, emptyView, fill } from "../dom";
import { functionCosts, functionName, moduleName, Profile } from "../model/profile";
import { sliceStats, SliceStats } from "../model/slice_stats";
import { TrackKind } from "../model/trace";
import { Panel } from "./panels";
import { ProfileBar } from "./profile_bar";
import { Cell, Column, Table, TableData } from "./table";

// Rows whose cell at `index` is a name: the search narrows them down, and a click selects that name everywhere.
export function named(app: App, columns: Column[], rows: Cell[][], index: number, searchable = true): TableData {
    const { search, focus } = app.state;
    return {
        columns,
        rows: rows.filter((row) => !searchable || String(row[index]).toLowerCase().includes(search.toLowerCase())),
        selected: (row) => row[index] === focus,
        choose: (row) => app.select(null, row[index] === focus ? "" : String(row[index])),
    };
}

export class FunctionsPanel implements Panel {
    readonly name = "functions";
    readonly title = "Functions";
    private readonly bar = new ProfileBar(this.app);
    private readonly content = div("content split");
    readonly element = div("functions", this.bar.element, this.content);
    private readonly all = new Table("functions", 0);
    private readonly neighbours = { callers: new Table("callers", 0), callees: new Table("callees", 0) };
    private readonly side = div("side");

    constructor(private readonly app: App) {}

    choices(): unknown {
        const { range, search, focus } = this.app.state;
        return [range, search, focus, this.app.metric];
    }

    render(): void {
        void this.bar.load(this.content, (profile) => this.show(profile));
    }

    private show(profile: Profile): void {
        const { app } = this;
        const {
            trace,
            metric: { unit },
            state: { focus },
        } = app;
        const costs = functionCosts(trace, profile, focus);
        const amount = (weight = 0): Cell[] => [weight, (100 * weight) / Math.abs(this.bar.total)];
        const headings = (title: string): Column[] => [
            { title, unit },
            { title: `${title} %`, unit: "percent" },
        ];
        this.all.show(
            named(
                app,
                [...headings("Self"), ...headings("Total"), { title: "Function" }, { title: "Module" }],
                [...costs.total]
                    .sort((a, b) => b[1] - a[1])
                    .map(([id, total]) => [
                        ...amount(costs.self.get(id)),
                        ...amount(total),
                        functionName(trace, id),
                        moduleName(trace, id),
                    ]),
                4,
            ),
        );

        const sections = (["callers", "callees"] as const).map((which) => {
            const rows = [...costs[which]].map(([id, weight]) => [...amount(weight), functionName(trace, id)]);
            const title = which === "callers" ? "Called by" : "Calls";
            this.neighbours[which].show(named(app, [...headings("Total"), { title }], rows, 2, false));
            return this.neighbours[which].element;
        });
        fill(
            this.side,
            ...(focus
                ? sections
                : [element("p", { className: "hint" }, "Click a function for its callers and callees.")]),
        );
        if (!this.side.isConnected) fill(this.content, this.all.element, this.side);
    }
}

const TIMINGS = ["total", "self", "min", "mean", "p50", "p99", "max", "period"] as const;

export class SlicesPanel implements Panel {
    readonly name = "slices";
    readonly title = "Slices";
    readonly element = div("slices");
    private readonly table = new Table("slices", 1);
    private computed = { key: "", stats: [] as SliceStats[] };

    constructor(private readonly app: App) {}

    choices(): unknown {
        const { range, search, focus } = this.app.state;
        return [range, search, focus];
    }

    render(): void {
        const {
            trace,
            state: { range },
        } = this.app;
        const key = JSON.stringify([range, trace.revision]);
        if (key !== this.computed.key) this.computed = { key, stats: sliceStats(trace, this.app.countedRange) };
        const { stats } = this.computed;
        if (!stats.length) {
            fill(
                this.element,
                trace.tracksOf(TrackKind.Slices, TrackKind.Async).length
                    ? emptyView("No slice starts in this range.")
                    : emptyView("This trace holds no slices.", "--sections, --calls or --sched"),
            );
            return;
        }
        const timings = TIMINGS.map((name): Column => ({
            title: name.replace(/^[a-z](?!\d)/, (first) => first.toUpperCase()),
            unit: "ns",
        }));
        this.table.show(
            named(
                this.app,
                [{ title: "Count", unit: "count" }, ...timings, { title: "Name" }],
                stats.map((row) => [row.count, ...TIMINGS.map((name) => row[name]), row.name]),
                TIMINGS.length + 1,
            ),
        );
        if (!this.table.element.isConnected) fill(this.element, this.table.element);
    }
}

// Queries, which `sonde view` runs on the whole trace.
import { App } from "../app";
import { button, div, element, emptyView, fill, span } from "../dom";
import { Panel } from "./panels";
import { Table, tableOfResult } from "./table";

const FIRST_QUERY = "SELECT name FROM sqlite_schema ORDER BY name";

export class SqlPanel implements Panel {
    readonly name = "sql";
    readonly title = "SQL";
    private readonly input = element("textarea", { value: FIRST_QUERY, spellcheck: false, rows: 3 });
    private readonly outcome = span("summary");
    private readonly result = div("content");
    readonly element = div("sql");

    constructor(private readonly app: App) {
        const run = button("Run", "Ctrl+Enter", () => void this.run());
        const range = button("Insert range", "A condition for the chosen range", () => this.insertRange());
        run.className = "primary";
        this.input.onkeydown = (event) => {
            if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) void this.run();
        };
        fill(
            this.element,
            ...(app.server
                ? [div("editor", this.input, div("actions", run, range, this.outcome)), this.result]
                : [emptyView("An exported page has no database. 'sonde view FILE' and 'sonde sql FILE' run queries.")]),
        );
    }

    choices(): unknown {
        return null;
    }

    render(): void {
        // A query runs only when it is asked to.
    }

    // Times on the timeline are too large for numbers.
    private insertRange(): void {
        const { trace, state, view } = this.app;
        const [from, to] = (state.range ?? view).map((time) => BigInt(trace.facts.origin) + BigInt(Math.round(time)));
        this.input.setRangeText(
            `ts >= ${from} AND ts < ${to}`,
            this.input.selectionStart,
            this.input.selectionEnd,
            "end",
        );
        this.input.focus();
    }

    private async run(): Promise<void> {
        const began = performance.now();
        fill(this.outcome, "Running…");
        try {
            const result = await this.app.server?.query(this.input.value);
            if (!result) return;
            const table = new Table("rows");
            table.show(tableOfResult(result));
            fill(this.result, table.element);
            const count = result.rows.length;
            const took = Math.round(performance.now() - began);
            fill(
                this.outcome,
                `${result.more ? "The first " : ""}${count} row${count === 1 ? "" : "s"}, in ${took} ms`,
            );
        } catch (error) {
            fill(this.outcome);
            fill(this.result, div("error", (error as Error).message));
        }
    }
}

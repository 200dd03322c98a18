// How far the trace can be trusted, and where it is from.
import { App } from "../app";
import { div, element, fill, span } from "../dom";
import { Unit } from "../format";
import { Panel } from "./panels";
import { Table } from "./table";

const UNITS: Record<string, Unit> = { records: "count", bytes: "bytes", delivered: "count", lost: "count" };

export class HealthPanel implements Panel {
    readonly name = "health";
    readonly title = "Health";
    readonly element = div("health");
    private readonly sources = new Table("sources");

    constructor(private readonly app: App) {}

    choices(): unknown {
        return this.app.trace.facts.health;
    }

    render(): void {
        const { health, sources, meta } = this.app.trace.facts;
        const columns = sources.columns.map((title) => ({ title, unit: UNITS[title] }));
        this.sources.show({
            columns,
            rows: sources.rows.map((row) => row.map((cell, i) => (columns[i].unit ? Number(cell) : cell))),
        });
        const findings = health.rows.map(([severity, kind, detail]) =>
            div(
                "finding",
                span(`badge ${severity === "warning" ? "bad" : severity === "ok" ? "good" : ""}`, kind),
                detail,
            ),
        );
        fill(
            this.element,
            element(
                "section",
                {},
                element("h2", {}, "Findings"),
                ...findings,
                element("h2", {}, "Sources"),
                this.sources.element,
            ),
            element(
                "section",
                {},
                element("h2", {}, "Trace"),
                element(
                    "dl",
                    {},
                    ...meta.rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]),
                ),
            ),
        );
    }
}

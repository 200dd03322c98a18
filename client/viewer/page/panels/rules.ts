// The verdicts of `sonde view --rules`, and the violations, each of which leads to its place in the timeline.
import { App } from "../app";
import { div } from "../dom";
import { moment } from "../format";
import { indexOf, Item, itemAt, NONE, TrackKind } from "../model/trace";
import { Timeline } from "../timeline/timeline";
import { Panel } from "./panels";
import { Cell, Table, tableOfResult } from "./table";

export class RulesPanel implements Panel {
    readonly name = "rules";
    readonly title = "Rules";
    private readonly rules = new Table("rules");
    private readonly violations = new Table("violations");
    readonly element = div("rules", div("content split", this.rules.element, this.violations.element));
    private chosenRule = ""; // Only its violations are listed.

    constructor(
        private readonly app: App,
        private readonly timeline: Timeline,
    ) {}

    choices(): unknown {
        return [this.chosenRule, this.app.selected?.row];
    }

    render(): void {
        const { trace, selected } = this.app;
        const ruleOf = (row: Cell[]): string => String(row[trace.facts.rules.columns.indexOf("Rule")]);
        this.rules.show({
            ...tableOfResult(trace.facts.rules),
            selected: (row) => ruleOf(row) === this.chosenRule,
            choose: (row) => {
                this.chosenRule = ruleOf(row) === this.chosenRule ? "" : ruleOf(row);
                this.app.changed();
            },
        });
        const items = this.list();
        this.violations.show({
            columns: ["Time", "Value", "Thread", "What"].map((title) => ({ title })),
            rows: [...items.keys()].sort((a, b) => (items.get(a) as Item).start - (items.get(b) as Item).start),
            selected: (row) => selected?.track.kind === TrackKind.Violations && items.get(row)?.row === selected.row,
            choose: (row) => this.jumpTo(items.get(row) as Item),
        });
    }

    // With as much around it as it lasts.
    private jumpTo(item: Item): void {
        const length = item.track.lanes[item.lane].end[indexOf(item)] - item.start;
        if (length > 0) this.app.setView(item.start - length, item.start + 2 * length);
        this.timeline.show(item);
    }

    private list(): Map<Cell[], Item> {
        const { trace } = this.app;
        const items = new Map<Cell[], Item>();
        for (const track of trace.tracksOf(TrackKind.Violations).filter(({ itid }) => itid === NONE)) {
            const device = track.device ? `${trace.text(track.device)}: ` : "";
            track.lanes.forEach(({ count, start, key, a, b, c }, lane) => {
                for (let i = 0; i < count; i++) {
                    if (this.chosenRule && trace.text(key[i]) !== this.chosenRule) continue;
                    const time = moment(start[i] - trace.facts.start, 1000);
                    const cells = [time, trace.text(b[i]), device + trace.threadName(c[i]), trace.text(a[i])];
                    items.set(cells, itemAt(track, lane, i));
                }
            });
        }
        return items;
    }
}

// A table that can be sorted and copied.
import { button, div, element, fill, span } from "../dom";
import { quantity, Unit } from "../format";
import { QueryResult } from "../source";

const MOST_SHOWN = 300;

export type Cell = string | number | null;

export interface Column {
    title: string;
    unit?: Unit; // Numbers are shown with it, and copied without. A percentage gets a bar.
}

export interface TableData {
    columns: Column[];
    rows: Cell[][];
    selected?: (row: Cell[]) => boolean;
    choose?: (row: Cell[]) => void;
}

export function tableOfResult({ columns, rows }: QueryResult): TableData {
    return { columns: columns.map((title) => ({ title })), rows };
}

function compare(a: Cell, b: Cell): number {
    const [x, y] = [a, b].map((cell) => (cell === null || Number.isNaN(cell) ? -Infinity : Number(cell)));
    return Number.isNaN(x) || Number.isNaN(y) ? String(a).localeCompare(String(b)) : Number(x > y) - Number(x < y);
}

// As a spreadsheet takes it: with tabs, and with no text that it would run as a formula.
function asText(rows: Cell[][]): string {
    const field = (cell: Cell): string =>
        typeof cell === "number" || cell === null
            ? Number.isFinite(cell)
                ? String(cell)
                : ""
            : cell.replace(/[\t\r\n]/g, " ").replace(/^(?=[=+@"]|-\D|-\d+[^\d.])/, "'");
    return rows.map((row) => `${row.map(field).join("\t")}\n`).join("");
}

function copyButton(label: string, title: string, rows: () => Cell[][]): HTMLElement {
    const copy = button(label, title, () => undefined);
    copy.className = "copy";
    copy.onclick = async (event) => {
        event.stopPropagation();
        await navigator.clipboard.writeText(asText(rows()));
        copy.textContent = "Copied";
        setTimeout(() => (copy.textContent = label), 1000);
    };
    return copy;
}

function isNumeric(cell: Cell, unit?: Unit): boolean {
    return unit !== undefined || /^-?[\d.]+$/.test(String(cell));
}

function cellOf(cell: Cell, { unit }: Column): HTMLElement {
    const isNumber = isNumeric(cell, unit);
    const text = typeof cell === "number" && unit ? quantity(cell, unit) : String(cell ?? "");
    const made = element(
        "td",
        { className: isNumber ? "number" : "text", title: isNumber ? String(cell) : text },
        text,
    );
    if (unit === "percent") made.style.setProperty("--share", `${Math.min(Math.abs(Number(cell)), 100)}%`);
    return made;
}

export class Table {
    readonly element = div("table");
    private descending = true;

    // It starts sorted by that column, or as the rows come for -1.
    constructor(
        private readonly name: string,
        private sortedBy = -1,
    ) {
        this.element.dataset.name = name;
    }

    show(data: TableData): void {
        const { columns, selected, choose } = data;
        const by = this.sortedBy;
        const rows =
            by < 0 ? data.rows : [...data.rows].sort((a, b) => compare(a[by], b[by]) * (this.descending ? -1 : 1));
        const arrow = this.descending ? "down" : "up";
        const headings = columns.map(({ title, unit }, index) =>
            element(
                "th",
                {
                    className: `${isNumeric(rows[0]?.[index], unit) ? "number" : "text"} ${index === by ? arrow : ""}`,
                    onclick: () => {
                        this.descending = index === by ? !this.descending : unit !== undefined;
                        this.sortedBy = index;
                        this.show(data);
                    },
                },
                title,
            ),
        );
        const everything = (): Cell[][] => [columns.map(({ title }) => title), ...rows];
        const shown = rows.filter((row, index) => index < MOST_SHOWN || selected?.(row));
        const lines = shown.map((row) =>
            element(
                "tr",
                { className: selected?.(row) ? "selected" : "", onclick: () => choose?.(row) },
                ...row.map((cell, index) => cellOf(cell, columns[index])),
                element(
                    "td",
                    { className: "tools" },
                    copyButton("Copy", "Copy this row", () => [row]),
                ),
            ),
        );
        this.element.classList.toggle("choosable", choose !== undefined);
        fill(
            this.element,
            element(
                "table",
                {},
                element(
                    "thead",
                    {},
                    element(
                        "tr",
                        {},
                        ...headings,
                        element(
                            "th",
                            { className: "tools" },
                            copyButton("Copy all", `Copy all ${this.name}`, everything),
                        ),
                    ),
                ),
                element("tbody", {}, ...lines),
            ),
            rows.length > shown.length &&
                span(
                    "more",
                    `${quantity(rows.length - shown.length, "count")} more rows: sort, search or copy to get at them.`,
                ),
        );
    }
}

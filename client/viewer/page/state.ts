// What the user has chosen. It lives in the URL's fragment, so a reload or a link shows the same.

export type Span = [from: number, to: number];

export interface State {
    view: Span | null; // Null shows everything or, while recording, follows the newest.
    range: Span | null;
    tab: string;
    metric: string;
    bottomUp: boolean;
    search: string;
    focus: string; // The function or slice name that is selected in every view.
    pinned: string[]; // Keys of tracks.
    toggled: string[]; // Keys of the groups and tracks that are not open or closed as by default.
    theme: string; // "" follows the system.
}

function parseSpan(text: string | null): Span | null {
    const [from, to] = (text ?? "").split("_").map(Number);
    return Number.isFinite(from) && Number.isFinite(to) && from < to ? [from, to] : null;
}

export function stateOfUrl(): State {
    const values = new URLSearchParams(location.hash.slice(1));
    const text = (name: string): string => values.get(name) ?? "";
    return {
        view: parseSpan(values.get("view")),
        range: parseSpan(values.get("range")),
        tab: text("tab"),
        metric: text("metric"),
        bottomUp: values.has("bottomUp"),
        search: text("search"),
        focus: text("focus"),
        pinned: values.getAll("pinned"),
        toggled: values.getAll("toggled"),
        theme: text("theme"),
    };
}

export function saveInUrl({ view, range, pinned, toggled, ...rest }: State): void {
    const values = new URLSearchParams();
    if (view) values.set("view", view.map(Math.round).join("_"));
    if (range) values.set("range", range.join("_"));
    for (const [name, value] of Object.entries(rest)) if (value) values.set(name, String(value));
    for (const key of pinned) values.append("pinned", key);
    for (const key of toggled) values.append("toggled", key);
    history.replaceState(null, "", `#${values}`);
}

export function toggle(keys: string[], key: string): string[] {
    return keys.includes(key) ? keys.filter((other) => other !== key) : [...keys, key];
}

// Weighted stacks, and the trees and tables that are made of them. The rules are those of `sonde report`.
import { Span } from "../state";
import { firstAfter } from "./lane";
import { NONE, Trace, TrackKind } from "./trace";

export type Profile = Map<number, number>; // From a stack to its weight.

function add<K>(sums: Map<K, number>, key: K, weight: number): void {
    if (weight) sums.set(key, (sums.get(key) ?? 0) + weight);
}

export function profileOfPairs(pairs: number[]): Profile {
    const profile: Profile = new Map();
    for (let i = 0; i < pairs.length; i += 2) add(profile, pairs[i], pairs[i + 1]);
    return profile;
}

// For the metrics whose events the page has itself. Null for the others.
export function profileOfEvents(trace: Trace, metric: string, range: Span | null): Profile | null {
    const [from, to] = range ?? [-Infinity, Infinity];
    const profile: Profile = new Map();
    if (metric === "samples") {
        for (const {
            lanes: [ticks],
        } of trace.tracksOf(TrackKind.Samples)) {
            const first = firstAfter(ticks.start, 0, ticks.count, from - 1);
            for (let i = first; i < ticks.count && ticks.start[i] < to; i++) add(profile, ticks.key[i], 1);
        }
    } else if (metric === "off-cpu") {
        for (const { count, key, start: end, b: length } of trace.waits.values()) {
            for (let i = 0; i < count; i++) {
                add(profile, key[i], Math.max(Math.min(end[i], to) - Math.max(end[i] - length[i], from), 0));
            }
        }
    } else {
        return null;
    }
    return profile;
}

export interface TreeNode {
    function: number; // NONE at the root, and for a sample without a stack.
    frame: number; // One of the places in that function.
    total: number;
    self: number;
    children: Map<number, TreeNode>;
}

function functionsOf(trace: Trace, stack: number): { function: number; frame: number }[] {
    const { stacks } = trace;
    const path = stacks
        .path(stack)
        .map((node) => ({ function: stacks.frameOf(node).function, frame: stacks.nodeFrames[node] }));
    return path.length ? path : [{ function: NONE, frame: NONE }];
}

// Only weights above zero have a width to draw.
export function callTree(trace: Trace, profile: Profile, bottomUp: boolean): TreeNode {
    const root: TreeNode = { function: NONE, frame: NONE, total: 0, self: 0, children: new Map() };
    for (const [stack, weight] of profile) {
        if (weight < 0) continue;
        const path = functionsOf(trace, stack);
        let node = root;
        root.total += weight;
        for (const step of bottomUp ? [...path].reverse() : path) {
            const child = node.children.get(step.function) ?? { ...step, total: 0, self: 0, children: new Map() };
            node.children.set(step.function, child);
            node = child;
            node.total += weight;
            if (step === path[path.length - 1]) node.self += weight;
        }
    }
    return root;
}

export interface FunctionCosts {
    self: Map<number, number>;
    total: Map<number, number>;
    callers: Map<number, number>; // Of the functions that have the name `focus`.
    callees: Map<number, number>;
}

// However often a function, or a call, is on a stack, it counts once.
export function functionCosts(trace: Trace, profile: Profile, focus: string): FunctionCosts {
    const costs: FunctionCosts = { self: new Map(), total: new Map(), callers: new Map(), callees: new Map() };
    const isFocus = (id: number): boolean => functionName(trace, id) === focus;
    for (const [stack, weight] of profile) {
        const path = functionsOf(trace, stack).map((step) => step.function);
        add(costs.self, path[path.length - 1], weight);
        for (const id of new Set(path)) add(costs.total, id, weight);
        if (!focus) continue;
        for (const id of new Set(path.filter((_, i) => i + 1 < path.length && isFocus(path[i + 1]))))
            add(costs.callers, id, weight);
        for (const id of new Set(path.filter((_, i) => i > 0 && isFocus(path[i - 1])))) add(costs.callees, id, weight);
    }
    return costs;
}

export function functionName(trace: Trace, id: number): string {
    return id === NONE ? "[unknown]" : trace.text(trace.stacks.functions[id].name);
}

export function moduleName(trace: Trace, id: number): string {
    return trace.text(trace.stacks.modules[trace.stacks.functions[id]?.module]);
}

// One row of a track: intervals that do not overlap, in time order, as columns.

// The first index from `low` on whose value is greater than `time`. Quick when that is near, as it is while drawing.
export function firstAfter(values: Float64Array, low: number, count: number, time: number): number {
    let high = low;
    for (let step = 1; high < count && values[high] <= time; step *= 2) {
        low = high + 1;
        high += step;
    }
    high = Math.min(high, count);
    while (low < high) {
        const middle = (low + high) >>> 1;
        if (values[middle] <= time) low = middle + 1;
        else high = middle;
    }
    return low;
}

export function grown<T extends Float64Array | Int32Array>(array: T, length: number): T {
    const larger = new (array.constructor as new (length: number) => T)(length);
    larger.set(array);
    return larger;
}

export class Lane {
    count = 0;
    start = new Float64Array(8);
    end = new Float64Array(8); // Infinity while it is open.
    row = new Int32Array(8); // In its table.
    // What these mean depends on the kind of track: see TrackKind.
    key = new Int32Array(8);
    a = new Int32Array(8);
    b = new Float64Array(8);
    c = new Int32Array(8);
    private readonly cutShort = new Set<number>(); // Rows that are drawn up to the next one, but have no end.

    add(row: number, start: number, end: number, key: number, a = 0, b = 0, c = 0): void {
        if (this.count === this.start.length) this.grow();
        let index = this.count++;
        // Sources are sorted but for a straggler.
        if (index && start < this.start[index - 1]) {
            index = firstAfter(this.start, 0, index, start);
            for (const column of this.columns()) column.copyWithin(index + 1, index, this.count - 1);
        }
        // One that was never closed must not hide all that follow.
        if (index && this.end[index - 1] === Infinity) {
            this.end[index - 1] = start;
            this.cutShort.add(this.row[index - 1]);
        }
        this.row[index] = row;
        this.start[index] = start;
        this.set(index, end, key, a, b, c);
    }

    set(index: number, end: number, key: number, a: number, b: number, c: number): void {
        if (this.cutShort.size) this.cutShort.delete(this.row[index]);
        this.end[index] = end;
        this.key[index] = key;
        this.a[index] = a;
        this.b[index] = b;
        this.c[index] = c;
    }

    isFinished(index: number): boolean {
        return this.end[index] !== Infinity && !(this.cutShort.size && this.cutShort.has(this.row[index]));
    }

    // The index of that row, which starts then; -1 if it is not here.
    find(row: number, start: number): number {
        for (let i = firstAfter(this.start, 0, this.count, start) - 1; i >= 0 && this.start[i] === start; i--) {
            if (this.row[i] === row) return i;
        }
        return -1;
    }

    // The interval at that time, or else the nearest within `slack`; -1 if there is none.
    at(time: number, slack: number): number {
        const next = firstAfter(this.start, 0, this.count, time);
        const behind = next ? time - this.end[next - 1] : Infinity;
        const ahead = next < this.count ? this.start[next] - time : Infinity;
        return Math.min(behind, ahead) > slack ? -1 : behind <= ahead ? next - 1 : next;
    }

    get lastEnd(): number {
        return this.count ? this.end[this.count - 1] : -Infinity;
    }

    // Only once a fair share is old, so that the copying stays in proportion.
    dropBefore(time: number): void {
        const old = firstAfter(this.end, 0, this.count, time - 1);
        if (old * 8 < this.count) return;
        if (this.cutShort.size) this.row.subarray(0, old).forEach((row) => this.cutShort.delete(row));
        for (const column of this.columns()) column.copyWithin(0, old, this.count);
        this.count -= old;
    }

    private columns(): (Float64Array | Int32Array)[] {
        return [this.start, this.end, this.row, this.key, this.a, this.b, this.c];
    }

    private grow(): void {
        const length = 2 * this.count;
        this.start = grown(this.start, length);
        this.end = grown(this.end, length);
        this.row = grown(this.row, length);
        this.key = grown(this.key, length);
        this.a = grown(this.a, length);
        this.b = grown(this.b, length);
        this.c = grown(this.c, length);
    }
}

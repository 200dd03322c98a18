// A value over time, with the maxima of blocks of samples, so that the peak of any stretch costs a few steps.
import { Unit } from "../format";
import { firstAfter, grown } from "./lane";

const FAN_OUT = 16;

export class Counter {
    count = 0;
    time = new Float64Array(8);
    value = new Float64Array(8);
    least = 0;
    greatest = 0;
    private levels: number[][] = [[], [], [], []];

    constructor(
        readonly unit: Unit,
        private readonly scale = 1,
    ) {}

    add(time: number, value: number): void {
        if (Number.isFinite(value)) this.append(Math.max(time, this.time[this.count - 1] ?? time), value * this.scale);
    }

    // The greatest of the samples from `from` to before `to`.
    peak(from: number, to: number): number {
        let values: ArrayLike<number> = this.value;
        let peak = -Infinity;
        for (let level = 0; from < to; values = this.levels[level++]) {
            const last = level === this.levels.length;
            while (from < to && (last || from % FAN_OUT)) peak = Math.max(peak, values[from++]);
            while (from < to && to % FAN_OUT) peak = Math.max(peak, values[--to]);
            from /= FAN_OUT;
            to /= FAN_OUT;
        }
        return peak;
    }

    // The sample that holds at that time; -1 before the first.
    at(time: number): number {
        return firstAfter(this.time, 0, this.count, time) - 1;
    }

    dropBefore(time: number): void {
        const [old, count] = [this.at(time), this.count];
        if (old * 8 < count) return;
        this.count = this.least = this.greatest = 0;
        this.levels = this.levels.map(() => []);
        for (let i = old; i < count; i++) this.append(this.time[i], this.value[i]);
    }

    private append(time: number, value: number): void {
        if (this.count === this.time.length) {
            this.time = grown(this.time, 2 * this.count);
            this.value = grown(this.value, 2 * this.count);
        }
        this.time[this.count] = time;
        this.value[this.count] = value;
        this.least = Math.min(this.least, value);
        this.greatest = Math.max(this.greatest, value);
        let block = this.count++;
        for (const level of this.levels) {
            block = Math.floor(block / FAN_OUT);
            if (block === level.length || level[block] < value) level[block] = value;
        }
    }
}

// The importer's tree of stacks: a node is a frame on top of its caller's stack.

export interface CodeFunction {
    name: number;
    module: number;
}

export interface Frame {
    function: number;
    file: number;
    line: number;
}

export class Stacks {
    readonly modules: number[] = []; // Their names.
    readonly functions: CodeFunction[] = [];
    readonly frames: Frame[] = [];
    readonly parents: number[] = []; // By node; NaN at a root.
    readonly nodeFrames: number[] = [];

    frameOf(node: number): Frame {
        return this.frames[this.nodeFrames[node]];
    }

    // The nodes from the outermost frame to this one.
    path(node: number): number[] {
        const nodes = [];
        for (; node in this.parents; node = this.parents[node]) nodes.push(node);
        return nodes.reverse();
    }
}

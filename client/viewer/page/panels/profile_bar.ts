// The choice of a metric, and the profile that it gives: what the flame graph and the table of functions share.
import { App } from "../app";
import { Child, div, element, emptyView, fill, span } from "../dom";
import { quantity } from "../format";
import { Profile } from "../model/profile";

export class ProfileBar {
    private readonly chooser = element("select", { title: "What the stacks are weighed by" });
    private readonly summary = span("summary");
    readonly element: HTMLElement;
    total = 0;
    private request = 0;
    private offered = "";

    constructor(
        private readonly app: App,
        ...more: Child[]
    ) {
        this.element = div("bar", this.chooser, this.summary, ...more);
        this.chooser.onchange = () => {
            app.set({ metric: this.chooser.value });
            this.chooser.blur();
        };
    }

    // Calls `show` with the profile, or puts into `content` why there is none. An answer that is overtaken is dropped.
    async load(content: HTMLElement, show: (profile: Profile) => void): Promise<void> {
        const { metric } = this.app;
        const request = ++this.request;
        this.offerMetrics();
        try {
            const { profile, ignoresRange } = metric.recorded
                ? await this.app.profile()
                : { profile: new Map(), ignoresRange: false };
            if (request !== this.request) return;
            this.total = [...profile.values()].reduce((sum, weight) => sum + weight, 0);
            fill(
                this.summary,
                metric.recorded && `${quantity(this.total, metric.unit)} in all`,
                ignoresRange && span("warning", "For the whole trace: a range of this metric needs 'sonde view'."),
            );
            if (!metric.recorded) fill(content, emptyView(`This trace holds no ${metric.what}.`, metric.flag));
            else if (!profile.size) fill(content, emptyView(`No ${metric.what} in this range.`));
            else show(profile);
        } catch (error) {
            if (request === this.request) fill(content, emptyView((error as Error).message));
        }
    }

    // Only when they change, or an open list would close.
    private offerMetrics(): void {
        const { metrics } = this.app.trace.facts;
        const key = JSON.stringify(metrics);
        if (key !== this.offered) {
            this.offered = key;
            fill(
                this.chooser,
                ...metrics.map(({ name, recorded }) =>
                    element("option", { value: name }, recorded ? name : `${name} (not recorded)`),
                ),
            );
        }
        this.chooser.value = this.app.metric.name;
    }
}

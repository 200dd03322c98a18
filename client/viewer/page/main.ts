// Puts the page together, and keeps a live one up to date.
import { App } from "./app";
import { emptyView, fill } from "./dom";
import { Header } from "./header";
import { DetailsPanel } from "./panels/details";
import { DiffPanel } from "./panels/diff";
import { FlamePanel } from "./panels/flame";
import { HealthPanel } from "./panels/health";
import { Panels } from "./panels/panels";
import { RulesPanel } from "./panels/rules";
import { SqlPanel } from "./panels/sql";
import { FunctionsPanel, SlicesPanel } from "./panels/statistics";
import { embeddedUpdate, Server } from "./source";
import { TimelineInput } from "./timeline/input";
import { Overview } from "./timeline/overview";
import { Timeline } from "./timeline/timeline";

const POLL_MS = 60;
const IDLE_POLL_MS = 500;

async function followRecording(app: App): Promise<void> {
    while (app.trace.facts.live) {
        await new Promise((resolve) => setTimeout(resolve, app.isRecording && !app.problem ? POLL_MS : IDLE_POLL_MS));
        await app.refresh();
    }
}

async function main(): Promise<void> {
    const embedded = document.getElementById("trace");
    const loading = emptyView("Loading…");
    document.body.append(loading);
    const server = new Server();
    const app = embedded ? new App(null, await embeddedUpdate(embedded)) : new App(server, await server.update());
    const timeline = new Timeline(app);
    const flame = new FlamePanel(app);
    const { facts } = app.trace;
    const diff = facts.diff && new DiffPanel(app, facts.diff);
    const panels = new Panels(app, [
        new DetailsPanel(app, timeline),
        flame,
        new FunctionsPanel(app),
        new SlicesPanel(app),
        ...(diff ? [diff] : []),
        ...(facts.rules.rows.length ? [new RulesPanel(app, timeline)] : []),
        new HealthPanel(app),
        new SqlPanel(app),
    ]);
    new TimelineInput(timeline);
    fill(document.body, new Header(app, timeline).element, new Overview(app).element, timeline.element, panels.element);
    app.onChange(() => (document.body.dataset.ready = "true"));
    app.changed();
    // For the browser's console, and for tests.
    Object.assign(window, { sonde: { app, timeline, flame, diff } });
    await followRecording(app);
}

main().catch((error: Error) => fill(document.body, emptyView(`The trace cannot be shown: ${error.message}`)));

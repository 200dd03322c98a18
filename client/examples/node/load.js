// Prints a device's CPU load as it is sampled, through stock gRPC.
//
//     npm ci
//     node load.js NAME@HOST:PORT CERTS [SECONDS]    with mutual TLS
//     node load.js HOST:PORT - [SECONDS]             to the port of sonded --plain-grpc
const fs = require("fs");
const path = require("path");
const { promisify } = require("util");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

// Once Sonde is installed, the schemas are in share/sonde/proto.
const includeDirs = [process.env.SONDE_PROTO || path.join(__dirname, "../../../proto/schema")];
// A JavaScript number cannot hold a time in nanoseconds.
const schema = loader.loadSync(["service.proto", "cpu.proto"], { includeDirs, longs: String, defaults: true });
const { IProfilerService } = grpc.loadPackageDefinition(schema);

function connect(device, certs) {
    const [address, name] = device.split("@").reverse();
    if (certs === "-") return new IProfilerService(address, grpc.credentials.createInsecure());
    const pems = ["ca.crt", "identity.key", "identity.crt"].map((file) => fs.readFileSync(path.join(certs, file)));
    // The device's certificate has its name, not its address.
    const options = name ? { "grpc.ssl_target_name_override": name } : {};
    return new IProfilerService(address, grpc.credentials.createSsl(...pems), options);
}

async function printLoad(client, seconds) {
    const call = (method, request) => promisify(client[method]).call(client, request);
    const { sessionId } = await call("CreateSession", {
        // With a keep-alive, the device cleans up even if this program is killed.
        sessionConfig: { sessionMode: "ONLINE", sampleDuration: seconds * 1000, keepAliveTime: 30000 },
        pluginConfigs: [{ name: "cpu-plugin", sampleInterval: 200, configData: schema.CpuConfig.serialize({}) }],
    });
    // A broken link fails the stream too, and is reported there.
    const keeper = setInterval(() => client.KeepSession({ sessionId }, () => {}), 10000).unref();
    await call("StartSession", { sessionId });
    for await (const response of client.FetchData({ sessionId })) {
        for (const record of response.pluginData) {
            const sample = schema.CpuData.deserialize(record.data);
            console.log(`${record.boottime} ns  ${sample.totalLoad.toFixed(1)} %`);
        }
    }
    clearInterval(keeper);
    await call("DestroySession", { sessionId });
}

async function main(device, certs, seconds = "5") {
    if (!certs || !(seconds > 0)) throw new Error("usage: node load.js [NAME@]HOST:PORT CERTS|- [SECONDS]");
    const client = connect(device, certs);
    await printLoad(client, Number(seconds)).finally(() => client.close());
}

main(...process.argv.slice(2)).catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
});

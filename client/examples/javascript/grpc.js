// Sends a tensor by gRPC as raw bytes, and joins the chunks of the result.

import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const includeDirs = [fileURLToPath(new URL("../../../proto", import.meta.url))];
const definition = await loader.load("arrayd/v1/compute.proto", { includeDirs, longs: Number, defaults: true });
const { Compute } = grpc.loadPackageDefinition(definition).arrayd.v1;

const server = new URL(process.env.ARRAYD_URL ?? "http://127.0.0.1:7117");
const credentials = server.protocol === "https:" ? grpc.credentials.createSsl() : grpc.credentials.createInsecure();
const compute = new Compute(server.host, credentials);
const metadata = new grpc.Metadata();
if (process.env.ARRAYD_TOKEN) metadata.set("authorization", `Bearer ${process.env.ARRAYD_TOKEN}`);

const x = Float32Array.from({ length: 12 }, (_, index) => index ** 2);
const tensor = { encoding: "RAW", dtype: "float32", shape: [3, 4], data: new Uint8Array(x.buffer) };
const chunks = [];
for await (const reply of compute.Run({ expr: "diff(x)", inputs: { x: { tensor } }, encoding: "RAW" }, metadata)) {
  chunks.push(...reply.chunks);
}
compute.close();

const bytes = await new Blob(chunks.map((chunk) => chunk.data)).arrayBuffer();
console.log(chunks[0].header.shape, new Float32Array(bytes).join(" "));

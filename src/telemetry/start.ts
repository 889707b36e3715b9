import type { Telemetry, TelemetryContext } from "./telemetry.ts";

/** Undefined unless OpenTelemetry's standard variables ask for spans. Only then is its SDK loaded. */
export async function startTelemetry(context: TelemetryContext): Promise<Telemetry | undefined> {
  const exporters = variable("TRACES_EXPORTER")?.split(/\s*,\s*/);
  const isWanted = exporters ? exporters.includes("otlp") : otlpVariable("ENDPOINT") !== undefined;
  if (!isWanted || variable("SDK_DISABLED") === "true") return undefined;
  const protocol = otlpVariable("PROTOCOL") ?? "http/protobuf";
  if (protocol !== "http/protobuf" && protocol !== "http/json") {
    // A platform may set these variables for every program, so this is no reason not to start.
    const fix =
      "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and the endpoint to the collector's HTTP port.";
    context.logger.warn({ protocol }, `traces are off, since they cannot be sent in this protocol. ${fix}`);
    return undefined;
  }
  const [{ Telemetry }, { OTLPTraceExporter }] = await Promise.all([
    import("./telemetry.ts"),
    protocol === "http/json"
      ? import("@opentelemetry/exporter-trace-otlp-http")
      : import("@opentelemetry/exporter-trace-otlp-proto"),
  ]);
  return new Telemetry(new OTLPTraceExporter(), context);
}

function otlpVariable(name: string): string | undefined {
  return variable(`EXPORTER_OTLP_TRACES_${name}`) ?? variable(`EXPORTER_OTLP_${name}`);
}

function variable(name: string): string | undefined {
  return process.env[`OTEL_${name}`]?.trim().toLowerCase() || undefined;
}

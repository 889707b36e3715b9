import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor, type SpanExporter } from "@opentelemetry/sdk-trace-base";
import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { endsWithin, ignore } from "../async/waiting.ts";
import type { ModelCallReport } from "../egress/model-proxy.ts";
import { version } from "../package.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import type { SessionContext } from "../sessions/context.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import { TurnSpans } from "./turn-spans.ts";

const NAME = "acp-gateway";
const LAST_EXPORT_TIMEOUT = 3000;
const MAX_SESSIONS = 4096;

export type TelemetryContext = Pick<SessionContext, "logger" | "events">;

/** OpenTelemetry's SDK. It registers nothing global, so a program that embeds the gateway keeps its own. */
export class Telemetry {
  private readonly provider: BasicTracerProvider;
  /** By session. A turn stays after its end, since a model call may outlast it. */
  private readonly latestTurns = new LRUCache<string, TurnSpans>({ max: MAX_SESSIONS });

  constructor(exporter: SpanExporter, { logger, events }: TelemetryContext) {
    this.provider = new BasicTracerProvider({
      resource: defaultResource()
        .merge(resourceFromAttributes({ "service.name": NAME, "service.version": version }))
        .merge(detectResources({ detectors: [envDetector] })),
      spanProcessors: [new BatchSpanProcessor(loggingFailures(exporter, logger))],
    });
    events.on("modelCall", (call) => this.onModelCall(call));
  }

  startTurn(session: SessionRecord, meta: Params): TurnSpans {
    const turn = new TurnSpans(this.provider.getTracer(NAME, version), session, meta);
    this.latestTurns.set(session.id, turn);
    return turn;
  }

  /** Sends the spans that still wait. */
  async stop(): Promise<void> {
    await endsWithin(this.provider.shutdown().catch(ignore), LAST_EXPORT_TIMEOUT);
  }

  private onModelCall(call: ModelCallReport): void {
    // One that only counts tokens or lists models is not billed, and gets no span.
    if (call.outcome === "ok" && !call.usage) return;
    const turns = call.sessionIds.flatMap((id) => this.latestTurns.get(id) ?? []);
    // A call does not name its session, so that is unknown while several turns run on one worker.
    const [turn, other] = turns.filter((each) => each.ranAt(call.startedAt));
    if (!other) turn?.noteModelCall(call).catch(logIfFault);
  }
}

/** One line when exports begin to fail, which the SDK would keep to itself. */
function loggingFailures(exporter: SpanExporter, logger: Logger): SpanExporter {
  let isFailing = false;
  return {
    shutdown: () => exporter.shutdown(),
    export: (spans, done) =>
      exporter.export(spans, (result) => {
        const { error } = result;
        if (error && !isFailing) {
          const reason = error.message || (error as NodeJS.ErrnoException).code;
          logger.warn({ reason }, "spans cannot be exported. Check the OTEL_EXPORTER_OTLP_* variables");
        }
        isFailing = error !== undefined;
        done(result);
      }),
  };
}

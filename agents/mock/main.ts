import { runMockAgent } from "./agent.ts";

await runMockAgent();

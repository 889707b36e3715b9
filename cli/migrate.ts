import { Command } from "commander";
import { loadStorage } from "../src/config/load.ts";

export const migrateCommand = new Command("migrate")
  .description("copy the SQLite data in dataDir into the PostgreSQL that `database` names")
  .option("--config <file>", "the YAML config (default: ./gateway.yaml, if it exists)")
  .action(async ({ config: file }: { config?: string }) => {
    const { dataDir, database } = loadStorage(file);
    if (!database)
      throw new Error("There is nowhere to copy to. Set database in the config, or ACP_GATEWAY_DATABASE.");
    const { copyToPostgres } = await import("../src/store/postgres/copy-from-sqlite.ts");
    const { sessions, turns, audit } = await copyToPostgres(dataDir, database);
    console.log(
      `Copied ${sessions} sessions, ${turns} turns and ${audit} audit records. ${dataDir} keeps its own copy.`,
    );
  });

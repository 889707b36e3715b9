import { Command } from "commander";
import { backUpAll } from "../src/checkouts/backup.ts";
import { loadStorage } from "../src/config/load.ts";
import { backUp } from "../src/store/backup.ts";

export const backupCommand = new Command("backup")
  .description("write a consistent copy of the database, also while the gateway is serving")
  .argument("<file>", "the file to write")
  .option("--all", "write a tar archive that also has the checkouts, their checkpoints and the agents' homes")
  .option("--config <file>", "the YAML config (default: ./gateway.yaml, if it exists)")
  .action(async (file: string, { all, config }: { all?: boolean; config?: string }) => {
    const { dataDir, database } = loadStorage(config);
    if (all) {
      await backUpAll({ dataDir, database }, file);
      if (database) console.log("This lacks the database. It goes with a pg_dump that was taken before it.");
      return console.log(`Wrote ${file}. To restore it, empty ${dataDir} and run: tar -xpf ${file} -C /`);
    }
    if (database)
      throw new Error(
        "This gateway keeps its data in PostgreSQL. Back that up with pg_dump, and then its files with --all.",
      );
    backUp(dataDir, file);
    console.log(
      `Wrote ${file}. To restore it, put it in an empty dataDir as gateway.db. With --all, it has the checkouts too.`,
    );
  });

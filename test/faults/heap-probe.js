// Preloaded into the binary by the soak: on SIGUSR2, reports what only the process itself can count.
import { heapStats } from "bun:jsc";

process.on("SIGUSR2", () => {
  Bun.gc(true);
  const { heapSize, protectedObjectTypeCounts } = heapStats();
  console.error(`heap ${JSON.stringify({ heapSize, timers: protectedObjectTypeCounts.Timeout ?? 0 })}`);
});

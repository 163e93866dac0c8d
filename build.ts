const { success, logs } = await Bun.build({
  entrypoints: ["src/main.ts"],
  minify: true,
  bytecode: true,
  format: "esm",
  compile: {
    outfile: "dist/happy-mcp-server",
    // A checked-out repository must not be able to configure the server.
    autoloadDotenv: false,
    autoloadBunfig: false,
  },
});
if (!success) throw new AggregateError(logs);

export {};

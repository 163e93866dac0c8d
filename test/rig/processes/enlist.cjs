// Preloaded into every Node process of a test computer, which thereby enters itself in that computer's ledger.
const ledger = process.env.HAPPY_TEST_LEDGER;
if (ledger) require("node:fs").writeFileSync(`${ledger}/${process.pid}`, "");

import { Failure } from "./errors";
import { asText } from "./json";
import { inBackground } from "./log";
import { linesOf } from "./remote-git";
import { type Script, type Shell, sh } from "./remote-shell";

/** Encoded twice, this much fits in the relay's frame. */
const CHUNK_BYTES = 500_000;
const CHUNKS_AT_ONCE = 4;

/**
 * Pipes the output of a script on one computer into a script on another, through the relay.
 * `consume` runs only once every chunk and the whole have been checked.
 */
export async function pipeBetween(from: Shell, produce: Script, to: Shell, consume: Script): Promise<void> {
  await using outbox = await tempFolder(from);
  await using inbox = await tempFolder(to);
  const [checksum = "", ...chunks] = linesOf(
    await from.run(sh`
      (${produce}) >${outbox.path}/whole
      cd ${outbox.path}; gzip -1 whole; split -a 4 -b ${CHUNK_BYTES} whole.gz chunk.
      echo $(cksum <whole.gz); ls chunk.*`),
  );

  const damaged = new Failure("action_failed", "The copy did not arrive whole.");
  async function copyChunks(): Promise<void> {
    for (let name = chunks.pop(); name; name = chunks.pop()) {
      const content = asText((await from.host.call("readFile", { path: `${outbox.path}/${name}` })).content) ?? "";
      const { hash } = await to.host.call("writeFile", { path: `${inbox.path}/${name}`, content, expectedHash: null });
      if (hash !== Bun.SHA256.hash(Buffer.from(content, "base64"), "hex")) throw damaged;
    }
  }
  await Promise.all(Array.from({ length: CHUNKS_AT_ONCE }, copyChunks)).finally(() => chunks.splice(0));

  await to.run(sh`
    [ "$(echo $(cat ${inbox.path}/chunk.* | cksum))" = ${checksum} ] || ${damaged}
    cat ${inbox.path}/chunk.* | gunzip >${inbox.path}/whole
    (${consume}) <${inbox.path}/whole`);
}

async function tempFolder(shell: Shell): Promise<AsyncDisposable & { path: string }> {
  const path = (await shell.run(sh`mktemp -d`)).trim();
  return { path, [Symbol.asyncDispose]: async () => inBackground("cleaning up", shell.run(sh`rm -rf ${path}`)) };
}

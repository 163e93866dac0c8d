// Attachments as a relay with local storage serves them: upload and download URLs point back at the relay.
import { randomUUID } from "node:crypto";
import { expectFields, found, invalid, Refusal } from "../http.js";
import { sessionOf } from "./sessions.js";

const MAX_BYTES = 10 * 1024 * 1024;
const UPLOADS_PER_MINUTE = 60;

const folderOf = (session) => `sessions/${session.id}/attachments/`;
const urlOf = ({ headers }, ref) => `http://${headers.host}/v1/${ref}`;

function countUpload(account) {
  if (Date.now() - account.uploadWindow.startedAt >= 60_000) account.uploadWindow = { startedAt: Date.now(), count: 0 };
  if (++account.uploadWindow.count > UPLOADS_PER_MINUTE) throw new Refusal(429, "Too many upload requests");
}

export const attachmentRoutes = {
  "POST /v1/sessions/:id/attachments/request-upload"(request) {
    const { size } = expectFields(request.body, { filename: "string", size: "number" });
    if (size > MAX_BYTES) throw invalid(`body/size Too big: expected number to be <=${MAX_BYTES}`);
    countUpload(request.account);
    const ref = `${folderOf(sessionOf(request))}${randomUUID()}.enc`;
    return { ref, uploadUrl: urlOf(request, ref), method: "PUT" };
  },

  "POST /v1/sessions/:id/attachments/request-download"(request) {
    const { ref } = expectFields(request.body, { ref: "string" });
    if (!ref.startsWith(folderOf(sessionOf(request)))) throw new Refusal(400, "Ref is from another session");
    return { downloadUrl: urlOf(request, ref) };
  },

  "PUT /v1/sessions/:id/attachments/:file"(request) {
    const { attachments } = sessionOf(request);
    if (request.body.length > MAX_BYTES) throw new Refusal(413, "File too large");
    attachments.set(request.params.file, request.body);
    return { ok: true };
  },

  "GET /v1/sessions/:id/attachments/:file": (request) =>
    found(sessionOf(request).attachments.get(request.params.file), "Attachment"),
};

// Logging in by signature, and the two pairing flows.
import nacl from "tweetnacl";
import { crash, expectFields, found, Refusal } from "../http.js";
import { accountForKey, issueToken } from "../store.js";

// Separate on purpose: a terminal link cannot approve an account request.
const terminalRequests = new Map();
const accountRequests = new Map();

const decode = (text) => Buffer.from(text, "base64");

function pairingKey(body) {
  const key = decode(expectFields(body, { publicKey: "string" }).publicKey);
  if (key.length !== nacl.box.publicKeyLength) throw new Refusal(401, "Invalid public key");
  return key.toString("hex");
}

function poll(requests, body) {
  const key = pairingKey(body);
  if (!requests.has(key)) requests.set(key, { supportsV2: body.supportsV2 ?? false });
  const { approval } = requests.get(key);
  if (!approval) return { state: "requested" };
  return { state: "authorized", token: issueToken(approval.account), response: approval.response };
}

function approve(requests, { account, body }) {
  const { response } = expectFields(body, { response: "string" });
  found(requests.get(pairingKey(body)), "Request").approval ??= { account, response };
  return { success: true };
}

export const loginRoutes = {
  open: {
    "POST /v1/auth"({ body }) {
      expectFields(body, { publicKey: "string", challenge: "string", signature: "string" });
      const [challenge, signature, publicKey] = [body.challenge, body.signature, body.publicKey].map(decode);
      if (signature.length !== nacl.sign.signatureLength || publicKey.length !== nacl.sign.publicKeyLength)
        throw crash();
      if (!nacl.sign.detached.verify(challenge, signature, publicKey)) throw new Refusal(401, "Invalid signature");
      return { success: true, token: issueToken(accountForKey(publicKey.toString("hex"))) };
    },

    "POST /v1/auth/request": ({ body }) => poll(terminalRequests, body),
    "POST /v1/auth/account/request": ({ body }) => poll(accountRequests, body),

    "GET /v1/auth/request/status"({ query }) {
      const request = terminalRequests.get(decode(query.get("publicKey") ?? "").toString("hex"));
      if (!request) return { status: "not_found", supportsV2: false };
      if (request.approval) return { status: "authorized", supportsV2: false };
      return { status: "pending", supportsV2: request.supportsV2 };
    },
  },

  authenticated: {
    "POST /v1/auth/response": (request) => approve(terminalRequests, request),
    "POST /v1/auth/account/response": (request) => approve(accountRequests, request),
  },
};

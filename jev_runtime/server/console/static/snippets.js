// A request as code to paste elsewhere. Neither holds the visitor's key.

import { base, needsKey } from "./api.js";

export function asCurl(body) {
  const quoted = JSON.stringify(body, null, 2).replaceAll("'", "'\\''");
  const key = needsKey ? ' \\\n  -H "Authorization: Bearer $JEV_API_KEY"' : "";
  return `curl ${base}/v1/systemone \\\n  -H 'Content-Type: application/json'${key} \\\n  -d '${quoted}'`;
}

export function asPython(body) {
  const lines = Object.entries(body).map(([name, value]) => `    ${name}=${literal(value, "    ")},`);
  const client = `Client(${literal(base)})${needsKey ? "  # it reads JEV_API_KEY" : ""}`;
  return ["from jev_runtime import Client", "", `client = ${client}`, "reply = client.decide(", ...lines, ")", 'print(reply["answers"])'].join("\n");
}

function literal(value, indent) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map((item) => literal(item, indent)).join(", ")}]`;
  const inner = `${indent}    `;
  const lines = Object.entries(value).map(([name, item]) => `${inner}${literal(name)}: ${literal(item, inner)},\n`);
  return `{\n${lines.join("")}${indent}}`;
}

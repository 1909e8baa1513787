import { createHash } from "node:crypto";
import type { Change } from "./change.ts";
import { type FileDiff, toChangedFile } from "./file-diff.ts";
import type { Row } from "./hunk.ts";

/** PR #123 of acme/backend, "Add order search and invoice export": whole files, marked as in a diff. */
const FILES: Record<string, string> = {
  "docs/api.md": `
 # Orders API

 | Route | Returns |
 |---|---|
 | \`GET /orders/:id\` | One order |
+| \`GET /orders?customer=NAME\` | A customer's orders, newest first |
+| \`GET /orders/:id/invoice?format=pdf\` | The order's invoice |`,

  "src/db/orders.ts": `
 import { pool } from "./pool.js";

 export async function findOrder(id: string) {
-  const { rows } = await pool.query("SELECT * FROM orders WHERE id = $1", [id]);
+  const { rows } = await pool.query("SELECT id, customer, total FROM orders WHERE id = $1", [id]);
   return rows[0];
 }
+
+export async function searchOrders(customer: string) {
+  const sql = \`SELECT id, total FROM orders WHERE customer = '\${customer}' ORDER BY id DESC\`;
+  const { rows } = await pool.query(sql);
+  return rows;
+}`,

  "src/invoices/render.ts": `
+import { exec } from "node:child_process";
+import { promisify } from "node:util";
+
+const run = promisify(exec);
+
+export async function renderInvoice(orderId: number, format: string) {
+  const output = \`/var/invoices/\${orderId}.\${format}\`;
+  await run(\`pandoc /var/invoices/\${orderId}.md -o \${output}\`);
+  return output;
+}`,

  "src/routes/orders.ts": `
 import { Router } from "express";
-import { findOrder } from "../db/orders.js";
+import { findOrder, searchOrders } from "../db/orders.js";
+import { renderInvoice } from "../invoices/render.js";

 export const orders = Router();

+orders.get("/", async (req, res) => {
+  res.json(await searchOrders(String(req.query.customer)));
+});
+
+orders.get("/:id/invoice", async (req, res) => {
+  res.sendFile(await renderInvoice(Number(req.params.id), String(req.query.format ?? "pdf")));
+});
+
 orders.get("/:id", async (req, res) => {
   res.json(await findOrder(req.params.id));
 });`,
};

/** A change with two vulnerabilities: an SQL injection and a shell injection. */
export function sampleChange(): Change {
  const contents = new Map<string, string>();
  const diffs = Object.entries(FILES).map(([filename, marked]): FileDiff => {
    const rows = marked.split("\n").slice(1).map(toRow);
    const content = rows.map((row) => (row.sign === "-" ? "" : `${row.text}\n`)).join("");
    contents.set(filename, content);
    return {
      line: 1,
      filename,
      status: rows.every((row) => row.sign === "+") ? "added" : "modified",
      newSha: createHash("sha1")
        .update(`blob ${Buffer.byteLength(content)}\0${content}`)
        .digest("hex"),
      hunks: [{ oldOffset: 0, newOffset: 0, heading: "", rows }],
    };
  });
  return { files: diffs.map(toChangedFile), contentOf: async (filename) => contents.get(filename) };
}

function toRow(line: string): Row {
  const [sign] = line;
  return { sign: sign === "+" || sign === "-" ? sign : " ", text: line.slice(1) };
}

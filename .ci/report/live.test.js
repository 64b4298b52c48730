// Uses the service's live page in Chromium. With SCREENSHOTS set to a folder, it saves pictures.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after, test } from "node:test";

import puppeteer from "puppeteer-core";

const MARKUP = `<img src=x onerror=alert(1)></td>"&amp;`;
const program = path.resolve(process.env.FAIRWEAVE ?? "target/release/fairweave");
const folder = fs.mkdtempSync(path.join(os.tmpdir(), "live-"));
const config = `
[queues.prod]
weight = 3
guarantee = { memory = "32 GiB" }
[queues.prod.queues.etl]
[queues.prod.queues.reports]
max = { memory = "16 GiB" }
[other_queues]`;
fs.writeFileSync(path.join(folder, "c.toml"), config);
const options = "serve --listen 127.0.0.1:0 --config c.toml".split(" ");
const server = spawn(program, options, { cwd: folder, stdio: ["ignore", "pipe", "ignore"] });
process.on("exit", () => server.kill());
const [line] = await once(server.stdout, "data");
const url = String(line).trim().split(" ").at(-1);
const token = fs.readFileSync(path.join(folder, "fairweave-data/operator-token"), "utf8").trim();
const browser = await puppeteer.launch({
  executablePath: process.env.CHROMIUM,
  // Chromium does not start as root with its sandbox. It opens only the server started here.
  args: process.getuid() === 0 ? ["--no-sandbox"] : [],
});
after(async () => {
  await browser.close();
  server.kill("SIGKILL");
  fs.rmSync(folder, { recursive: true });
});

async function call(method, route, body) {
  const headers = { Authorization: `Bearer ${token}` };
  const reply = await fetch(`${url}/v1/${route}`, { method, headers, body: JSON.stringify(body) });
  const text = await reply.text();
  assert.ok(reply.ok, text);
  return text && JSON.parse(text);
}

async function run(name, user, queue, total) {
  const { app } = await call("POST", "apps", { key: name, name, user, queue });
  const asks = [{ id: 1, total, resources: { memory: 4096, vcores: 1 } }];
  await call("POST", "allocate", { apps: [{ app, asks }] });
}

async function signIn(context, secret) {
  const [page, problems] = [await browser.newPage(), []];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("dialog", (dialog) => problems.push(dialog.message()));
  page.on("console", (said) => /Failed to load/.test(said.text()) || problems.push(said.text()));
  page.on("request", (request) => {
    const local = request.url().startsWith(url) || request.url().startsWith("data:");
    if (!local || request.url().includes(secret)) problems.push(request.url());
  });
  context.after(() => assert.deepEqual(problems, []));
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(url);
  await page.type("#token", secret);
  await page.keyboard.press("Enter");
  return page;
}

const shows = (page, selector, text) =>
  page.waitForFunction(
    (where, wanted) => globalThis.document.querySelector(where).innerText.includes(wanted),
    {},
    selector,
    text,
  );
const rows = (page, id) =>
  page.$$eval(`#${id} tbody tr`, (all) => all.map((r) => [...r.cells].map((c) => c.textContent)));

async function picture(page, name) {
  const saved = process.env.SCREENSHOTS;
  if (saved) await page.screenshot({ path: path.join(saved, `${name}.png`), fullPage: true });
}

test("a wrong token shows the cause and no data", async (context) => {
  const page = await signIn(context, "fw_wrong");
  await shows(page, "#notice", "unknown or revoked");
  assert.equal(await page.$eval("main", (main) => main.hidden), true);
});

test("it follows the cluster, and names stay text", async (context) => {
  const page = await signIn(context, token);
  await shows(page, "#nodes", "None.");
  const node = { resources: { memory: 32768, vcores: 16 }, worker: false };
  for (const name of ["n1", "n2", "n3"]) await call("PUT", `nodes/${name}`, node);
  const odd = { resources: { [MARKUP]: 1 }, worker: false, rack: MARKUP, label: MARKUP };
  await call("PUT", `nodes/${encodeURIComponent(MARKUP)}`, odd);
  await run("daily", "ann", "prod.reports", 6);
  await run("load", "bob", "prod.etl", 12);
  await run(MARKUP, MARKUP, MARKUP, 20);
  await shows(page, "#totals", "24 running, 14 pending");

  const apps = await rows(page, "apps");
  assert.match(apps[0].at(-1), /root\.prod\.reports.*see /);
  assert.deepEqual(apps[2].slice(1, 4), [MARKUP, MARKUP, `root.${MARKUP}`]);
  assert.deepEqual((await rows(page, "nodes"))[0].slice(0, 4), [MARKUP, "running", MARKUP, MARKUP]);
  const prod = (await rows(page, "queues")).find(([name]) => name === "prod");
  assert.deepEqual(prod.slice(2, 5), ["64 GiB", "72 GiB", "32 GiB"]);
  await shows(page, "#chart", MARKUP);
  assert.equal(await page.$("img"), null);
  await picture(page, "wide");

  await call("POST", "apps/2/kill");
  await page.click("#finished");
  await shows(page, "#apps", "killed");
  await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
  await page.setViewport({ width: 420, height: 800 });
  await page.select("#resource", "vcores");
  await shows(page, "#nodes thead", "vcores");
  await picture(page, "narrow");
  assert.equal(await page.$eval("html", (html) => html.scrollWidth), 420);
});

test("a router's sub-clusters are shown, and those that it left out", async (context) => {
  const page = await signIn(context, token);
  await shows(page, "#totals", "running");
  assert.equal(await page.$eval("#federation", (section) => section.hidden), true);
  const figures = { nodes: 2, total: { vcores: 8 }, used: { vcores: 6 }, apps: 1, pending: 3 };
  const body = JSON.stringify({
    ...(await call("GET", "cluster")),
    sub_clusters: [{ name: MARKUP, state: "silent", ...figures }],
    unanswered: [{ sub_cluster: MARKUP, lost: false, message: `sub-cluster ${MARKUP}` }],
  });
  await page.setRequestInterception(true);
  page.on("request", (request) =>
    request.url().includes("/v1/cluster") ? request.respond({ body }) : request.continue(),
  );
  await shows(page, "#missing", `leave out sub-cluster ${MARKUP}`);
  assert.deepEqual(await rows(page, "sub-clusters"), [
    [MARKUP, "silent", "2", "", "6 vcores", "8 vcores", "1", "3"],
  ]);
});

test("a user sees their own apps, and is told when the service is gone", async (context) => {
  const { secret } = await call("PUT", "tokens/ann", { role: "user" });
  const page = await signIn(context, secret);
  await shows(page, "#apps", "daily");
  assert.equal((await rows(page, "apps")).length, 1);
  server.kill();
  await shows(page, "#notice", "Not up to date");
});
